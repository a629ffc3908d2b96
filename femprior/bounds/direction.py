"""The vector fields v_j along which the bound varies the parameters, one for each target."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from femprior.arrays import Array
from femprior.domains.domain import quasi_random
from femprior.domains.mesh import invert
from femprior.errors import InputError
from femprior.problem import Problem

SAMPLES = 256  # points of Θ on which a field is judged as a whole
SAME = 1e-13  # a field that varies by less than this is constant but for rounding
RIDGE = 1e-15  # of a matrix's own diagonal, added so that rounding cannot make it indefinite
CAP = 0.6  # where ∇β has a zero, the default field is capped below this share of its typical size
FLAT = 1e-4  # of the largest |∇β|²: flatter places, such as the tails of a bump, are not typical
VANISHING = 1e-3  # |∇β|² has a zero if it falls by this factor while a search closes in on its minimum


def prior_information(problem: Problem) -> Array:
    """G = (π²/3) Cov(Θ)⁻¹, the information of a cosine-squared prior as large as Θ."""
    covariance = problem.domain.covariance
    spread = np.sqrt(covariance.diagonal()) * np.sqrt(covariance.diagonal())[:, None]
    return np.pi**2 / 3 * np.linalg.inv(covariance / spread) / spread


def information_along(F: Array, v: Array) -> Array:
    """M = Σ v_jᵀ F v_j (m,), for `Problem.information` at m points, and v (k, p) or (k, p, m)."""
    if F.ndim == 1:
        return F * np.einsum("ka...,ka...->...", v, v)
    if v.ndim == 2:
        return np.tensordot(v.T @ v, F, 2)
    return np.einsum("kam,kam->m", v, np.einsum("abm,kbm->kam", F, v))


@dataclass(frozen=True)
class Direction:
    """The problem's direction as a function from points (p, m) to values (k, p, m).

    The default is v_j = k A⁻¹u_j / Σ u_iᵀA⁻¹u_i with u = ∇β and A = nF + G. It has N = Σ v_j·u_j = k
    everywhere, so that the ground state maximises the bound. With `frozen`, that matrix stands for F.
    """

    problem: Problem
    frozen: Array | None = None

    def at(self, n: float) -> "Direction":
        """The direction at another n, with what does not depend on n carried over."""
        other = Direction(self.problem.replace(n=n))
        vars(other).update(
            samples=self.samples,
            capped=self.capped,
            _prior_information=self._prior_information,
        )
        return other

    def __call__(self, theta: Array, roots: Array | None = None) -> Array:
        """It may be infinite or NaN at single points, as where F is infinite."""
        problem, given = self.problem, self.problem.direction
        if given is not None and not isinstance(given, str):
            return given(theta, roots).real
        u = problem.target_gradients(theta, roots)
        if given == "gradient":
            return u
        with np.errstate(all="ignore"):
            if given == "natural":
                return self._solved(
                    problem.information(theta, roots, strict=False), u, 1, 0
                )
            v = u
            if problem.dimension > 1:
                frozen = self.frozen
                F = (
                    problem.information(theta, roots, strict=False)
                    if frozen is None
                    else frozen[..., None]
                )
                v = self._solved(F, u, problem.n, 1)
            total = np.einsum("kam,kam->m", u, v)
            if not self.capped:
                return v * (len(u) / total)
            steepness = self._steepness(u)
            share = steepness / (steepness + CAP**2 * self._typical_steepness)
            return v * np.where(total > 0, len(u) * share / total, 0)

    @property
    def follows_fisher(self) -> bool:
        """Whether the field is made from a varying F."""
        problem = self.problem
        default = (
            problem.direction is None and problem.dimension > 1 and self.frozen is None
        )
        return (
            default or problem.direction == "natural"
        ) and not problem.constant_information

    @cached_property
    def samples(self) -> Array:
        return self.problem.domain.sample(SAMPLES)

    @cached_property
    def sampled(self) -> Array:
        """Typical values (k, p, m): the constant, or those at the `samples`."""
        return self._at_samples if self.constant is None else self.constant[..., None]

    @cached_property
    def _at_samples(self) -> Array:
        """The values that are finite. A field with none, or only zeros, is refused."""
        values = self(self.samples)
        values = values[:, :, np.isfinite(values).all(axis=(0, 1))]
        if not values.any():
            raise InputError(
                f"The target {', '.join(self.problem.target_names)} has no gradient to follow, as at "
                f"{self.problem.place(self.samples[:, 0])}, so Fisher information bounds nothing. "
                "Use a smooth target, or fp.minimax."
            )
        return values

    @cached_property
    def constant(self) -> Array | None:
        """The value (k, p), if the field is constant."""
        problem, given = self.problem, self.problem.direction
        if given is not None and not isinstance(given, str):
            return None if given.constant is None else given.constant.real.astype(float)
        if problem.linear_targets is None:
            return None
        if given == "gradient":
            return problem.linear_targets
        if given is None and (
            problem.dimension == 1
            or problem.constant_information
            or self.frozen is not None
        ):
            return self(
                problem.domain.centroid[:, None]
                if problem.dimension == 1
                else self.samples[:, :1]
            )[..., 0]
        scaled = self._at_samples / self._spread[:, None]
        varies = np.abs(scaled - scaled[..., :1]).max() > SAME * np.abs(scaled).max()
        # The natural field must follow F everywhere, while the default is free to miss a small feature.
        return (
            None
            if varies or not (given is None or problem.constant_information)
            else self._at_samples[..., 0]
        )

    @cached_property
    def capped(self) -> bool:
        """Whether this is the default field and ∇β has a zero, where it would be infinite. N then varies."""
        problem = self.problem
        if problem.direction is not None or problem.linear_targets is not None:
            return False
        points, typical = self.samples, []
        cloud = (
            2 * quasi_random(problem.dimension, 8 * 2 ** min(problem.dimension, 4)) - 1
        )
        for zoom in range(9):
            steepness = np.nan_to_num(
                self._steepness(problem.target_gradients(points)), nan=np.inf
            )
            if zoom == 0 and steepness.min() > 0.5 * np.median(steepness):
                return False
            typical.append(np.median(steepness))
            best = points[:, [steepness.argmin()]]
            near = best + cloud * self._spread[:, None] * 0.3**zoom
            points = np.hstack([best, near[:, problem.domain.contains(near)]])
        return bool(steepness.min() <= VANISHING * typical[3])

    def freeze(self, theta: Array, roots: Array) -> "Direction":
        """The default with F replaced by its mean where estimation is hardest, among these points.

        Where F jumps the default jumps too, and its divergence would shut the prior out of that place.
        """
        problem = self.problem
        F, u = problem.information(theta, roots), problem.target_gradients(theta, roots)
        risk = np.einsum("kam,kam->m", u, self._solved(F, u, problem.n, 1))
        return replace(self, frozen=F[..., risk >= 0.9 * risk.max()].mean(axis=-1))

    @cached_property
    def _spread(self) -> Array:
        return np.sqrt(self.problem.domain.covariance.diagonal())

    @cached_property
    def _prior_information(self) -> Array:
        return prior_information(self.problem)

    def _steepness(self, u: Array) -> Array:
        """Σ u_jᵀ Cov(Θ) u_j, which does not depend on the parameters' units."""
        return (u * (self.problem.domain.covariance @ u)).sum(axis=(0, 1))

    @cached_property
    def _typical_steepness(self) -> float:
        steepness = self._steepness(self.problem.target_gradients(self.samples))
        return (
            float(np.median(steepness[steepness > FLAT * steepness.max()]))
            if steepness.any()
            else 1.0
        )

    def _solved(self, F: Array, u: Array, n: float, prior: float) -> Array:
        """(nF + prior · G)⁻¹ u_j, with each parameter in units of its spread."""
        p, spread = u.shape[1], self._spread[:, None]
        if F.ndim == 1 and not prior:
            return u / (n * F)
        identity = np.eye(p)[:, :, None]
        A = (
            n * F * (identity if F.ndim == 1 else 1 + RIDGE * identity)
            + prior * self._prior_information[..., None]
        )
        A *= spread * spread[:, None]
        size = np.trace(A)
        A /= size
        if not prior:  # F may be singular along a parameter that no target depends on
            A += identity * (A == 0)
        if p <= 3:
            return (
                spread
                / size
                * np.einsum("ab...,kb...->ka...", invert(A)[0], spread * u)
            )
        return spread / size * np.linalg.solve(A.T, (spread * u).T).T
