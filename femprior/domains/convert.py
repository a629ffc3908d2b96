"""Whatever a problem accepts as its domain."""

from typing import TYPE_CHECKING

from femprior import domains
from femprior.domains.domain import Domain

if TYPE_CHECKING:  # importing the reader loads meshio, which shapes do not need
    from femprior.domains.reader.read import MeshSource


def as_domain(source: "Domain | MeshSource") -> Domain:
    """A domain as it is, and anything else as `read_mesh` reads it."""
    return source if isinstance(source, Domain) else domains.read_mesh(source)
