"""Whatever a problem accepts as its domain."""

from typing import Any

from femprior import domains
from femprior.domains.domain import Domain


def as_domain(source: Any) -> Domain:
    """A domain as it is; a path, a `meshio.Mesh` or a `skfem.Mesh` as `read_mesh` reads it."""
    return source if isinstance(source, Domain) else domains.read_mesh(source)
