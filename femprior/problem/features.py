"""The narrow features, jumps and poles of a problem, found once for all n."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from femprior.arrays import Array
from femprior.domains.domain import Domain
from femprior.domains.mesh import Mesh
from femprior.domains.refine import SHORTEST
from femprior.models import StatisticalModel
from femprior.problem.semidefinite import Semidefinite
from femprior.problem.targets import Targets
from femprior.resolution.domains import of_coefficient
from femprior.resolution.meshes import avoiding, has_jumps
from femprior.resolution.subject import Subject
from femprior.resolution.survey import Resolution

# F is probed this many of the shortest possible edges away from a suspected pole. That
# is far enough for the error in the pole's position not to matter.
NEAR_POLE = 64
# A second probe lies FARTHER times as far away. F counts as not integrable if F times
# the distance at the near probe is more than POLE_RATIO of that at the far one.
FARTHER = 30
POLE_RATIO = 0.7
# A line of poles crosses at least so many edges. Fewer poles are single points.
FEWEST_CROSSINGS = 5


@dataclass(frozen=True, eq=False)
class Features:
    """What a mesh must resolve in the model or F, and in the targets.

    `survey` is called on first use. Each of its resolutions describes one function.
    """

    survey: Callable[[], list[Resolution]]
    information: Semidefinite
    targets: Targets

    @cached_property
    def resolutions(self) -> list[Resolution]:
        return self.survey()

    @property
    def mesh(self) -> Mesh:
        """The domain's mesh, refined until no cell hides a feature."""
        return self._avoiding[0]

    @property
    def covers_domain(self) -> bool:
        """Whether that mesh covers Θ. If not, it gives lower bounds but no supremum."""
        return self._avoiding[1]

    @cached_property
    def _avoiding(self) -> tuple[Mesh, bool]:
        return avoiding(self.resolutions, self.targets.parameters.domain.mesh)

    @cached_property
    def has_jumps(self) -> bool:
        """Whether F or a target jumps."""
        mesh = self.targets.parameters.domain.mesh
        return has_jumps(self.indicator, mesh, self.resolutions)

    @cached_property
    def poles(self) -> Array:
        """Points (p, m) inside Θ across which F cannot be integrated."""
        domain = self.targets.parameters.domain
        singular = [each.singular_points for each in self.resolutions]
        points = np.hstack([np.empty((domain.dimension, 0)), *singular])
        rounded = (points / np.ptp(domain.bounds, axis=0)[:, None]).round(9)
        points = points[:, np.unique(rounded, axis=1, return_index=True)[1]]
        poles = points[:, self.has_pole_at(points)]
        isolated = domain.dimension > 1 and poles.shape[1] < FEWEST_CROSSINGS
        return poles[:, :0] if isolated else poles

    def has_pole_at(self, theta: Array) -> Array:
        """Whether F grows like 1/distance or faster toward each point inside Θ."""
        domain = self.targets.parameters.domain
        if not theta.size:
            return np.zeros(0, bool)
        near = domain.wrap(around(domain.mesh, theta))
        far = domain.wrap(around(domain.mesh, theta, FARTHER))
        contained = domain.contains(far.reshape(len(far), -1)).reshape(far.shape[1:])
        is_pole = np.array(contained.all(axis=0))
        if is_pole.any():
            high = self._largest(near[..., is_pole])
            low = self._largest(far[..., is_pole])
            is_pole[is_pole] = (high > POLE_RATIO * FARTHER * low).any(axis=0)
        return is_pole

    def indicator(self, theta: Array, roots: Array | None) -> Array:
        """Numbers (e, m) that jump or bend wherever F or a target does."""
        values = self.information(theta, roots, strict=False)
        if values.ndim > 1:
            widths = self.targets.parameters.width
            mix = widths / np.arange(2, len(widths) + 2)
            values = np.tensordot(np.diag(widths**2) + np.outer(mix, mix), values, 2)
        if self.targets.slope is not None:
            return values[None]
        return np.vstack([values, self.targets.values(theta, roots)])

    def _largest(self, points: Array) -> Array:
        """The largest entry (q, m) of F at points (p, q, m)."""
        values = self.information(points.reshape(len(points), -1), strict=False)
        return np.abs(values).reshape(-1, *points.shape[1:]).max(axis=0)


def survey(
    domain: Domain, model: StatisticalModel | None, coefficients: list[Subject]
) -> list[Resolution]:
    """The resolutions of each part of the model first, and then all others."""
    parts = model.parts if model else ()
    found = [part.resolution for part in parts]
    for part in parts:
        found += part.within_cells
    for subject in coefficients:
        found += of_coefficient(subject, domain)
    return found


def around(mesh: Mesh, theta: Array, times: float = 1) -> Array:
    """The probes (p, 2p, m) on both sides along each axis, at `times` NEAR_POLE."""
    steps = np.diag(times * NEAR_POLE * SHORTEST * mesh.rounding * mesh.scale)
    return theta[:, None] + np.hstack([steps, -steps])[..., None]
