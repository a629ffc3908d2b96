"""The answer that comes with its prior."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import skfem
from numpy.typing import ArrayLike

from femprior.arrays import Array
from femprior.certificate.gill_levit import Terms
from femprior.certificate.proof import Proof
from femprior.distributions import (
    Curve,
    Distribution,
    MeshPrior,
    PointMasses,
    Profile,
    at_coordinates,
)
from femprior.plotting.geometry import DrawnDomain
from femprior.result import files
from femprior.result.answer import Answer, Kind
from femprior.result.skfem_mesh import skfem_mesh
from femprior.result.summary import summary
from femprior.result.table import Table
from femprior.storage.atomic import PathLike
from femprior.storage.export import export

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class CalledLikePrior:
    """A profile that takes a number or array for each parameter, or points (p, m)."""

    profile: Profile
    prior: Distribution

    def __call__(self, *theta: ArrayLike) -> Array:
        p = len(self.prior.peak)
        if len(theta) == 1 and np.shape(theta[0])[:-1] == (p,):
            return self.profile(np.asarray(theta[0], float))
        return at_coordinates(self._inside, p, theta)

    def _inside(self, theta: Array) -> Array:
        if self.prior.outline is None:
            return self.profile(theta)
        return DrawnDomain.of(self.prior.outline, ()).values(self.profile, theta)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(Answer):
    """A lower bound on the mean-square error, and the prior that proves it.

    `solve`, `tighten`, `minimax`, `bounds.van_trees`, `bounds.gill_levit` and `load`
    return one. What a method does not give is None.

    Attributes
    ----------
    method : str
        The name of the function that found the bound.
    bound : float
        The lower bound on the mean-square error, summed over the targets.
    discretization_error : float
        The estimated relative distance of `bound` from its converged value.
    converged : bool
        Whether that error met `tol`. The bound holds either way.
    unknowns : int
        The size of the last discrete problem.
    solver : str
        The algorithm that solved it.
    n : float
        The number of observations.
    names : tuple of str
        The names of the p parameters.
    targets : tuple of str
        The names of the k quantities that are estimated.
    distribution : MeshPrior or Curve or PointMasses
        The same as `prior`.
    proof : Proof or None
        For a Fisher bound, the root ψ of the prior and the field v. `verify` reads it.
    energy : float or None
        From `solve`: the ground-state energy.
    terms : Terms or None
        The averages `.N`, `.M` and `.P` over the prior in bound = N² / (n·M + P).
    ceiling : float or None
        From `tighten`: no bound of this family can pass it. Infinite if none is known.
    upper : float or None
        From `minimax`: the worst-case risk of an actual estimator. Infinite if none is
        known.
    matrix : ndarray or None
        The bound (k, k) on the error matrix, where several targets have one.
    order : int or None
        The polynomial order of the elements.
    hint : str or None
        One line of advice, such as that `tighten` would gain much.
    ties : ndarray (p, m) or None
        Other places that are as hard as `mode`, to the tolerance.
    estimator : callable or None
        From `minimax`, where `upper` is finite and the data have a likelihood: the
        estimator that attains it. It is not saved, since it holds the model;
        `estimators.posterior_mean(problem, result)` rebuilds it.
    profiles : mapping of str to callable
        Functions on Θ that go with the prior, and are called like it: "potential"
        (n·M), "volume" (√det g), "bias" ("bias0", "bias1", … for several targets) and
        "risk". They are NaN outside Θ.

    Examples
    --------
    With no information on an interval of length π, the bound is 1/4 and the prior is
    proportional to sin² x.

    >>> import numpy as np
    >>> import femprior as fp
    >>> result = fp.solve(fp.Problem(fp.interval(0, np.pi), fisher=1, n=0))
    >>> round(result.bound, 3), round(result.rmse, 3)
    (0.25, 0.5)
    >>> print(f"{result.prior(np.pi / 2):.2f} at {result.mode[0]:.2f}")
    0.64 at 1.57
    """

    bound: float = field()
    kind: Kind = field(default="bound", init=False)
    mse: float = field(init=False)
    discretization_error: float
    unknowns: int
    solver: str
    n: float
    names: tuple[str, ...]
    distribution: Distribution
    proof: Proof | None = None
    energy: float | None = None
    terms: Terms | None = None
    ceiling: float | None = None
    upper: float | None = None
    order: int | None = None
    hint: str | None = None
    ties: Array | None = None
    estimator: Callable[[Any], Array] | None = None
    profiles: Mapping[str, Profile] = field(default_factory=dict)

    def __post_init__(self) -> None:
        vars(self)["mse"] = self.bound
        vars(self)["profiles"] = {
            name: CalledLikePrior(getattr(f, "profile", f), self.distribution)
            for name, f in self.profiles.items()
        }

    @property
    def _profiles(self) -> dict[str, Profile]:
        """The profiles as plain functions of points (p, m)."""
        return {name: f.profile for name, f in vars(self)["profiles"].items()}

    @property
    def prior(self) -> Distribution:
        """The prior: a density on Θ, a density along a curve, or point masses.

        Call a density on Θ as `prior(x, y, ...)`, with numbers or arrays that
        broadcast; it is 0 outside Θ. Point masses have `.points` (p, m), `.weights`
        (m,) and `.overlaps` (m, m). For a curve, see `curve`.

        Examples
        --------
        >>> import femprior as fp
        >>> result = fp.solve(fp.Problem(fp.interval(0, 2), fisher=1))
        >>> result.prior([1, 3]).round(1)
        array([1., 0.])
        """
        return self.distribution

    @property
    def mode(self) -> Array:
        """The point (p,) where the prior peaks.

        Examples
        --------
        >>> import femprior as fp
        >>> fp.solve(fp.Problem(fp.interval(0, 2), fisher=1)).mode.round(2)
        array([1.])
        """
        return self.distribution.peak

    @property
    def curve(self) -> Curve | None:
        """The curve that carries the prior, or None.

        It has `.points` (p, m) at the values `.s` (m,) of its parameter, and the
        `.density` (m,) per unit of s.

        Examples
        --------
        >>> import femprior as fp
        >>> disc = fp.Problem(fp.ball((3, 5), 1), fisher=1, target="x")
        >>> fp.solve(disc).curve.points[:, 0].round(1)
        array([2., 5.])
        """
        return self.distribution if isinstance(self.distribution, Curve) else None

    @cached_property
    def mesh(self) -> skfem.Mesh | None:
        """The final mesh in the user's coordinates, or None for point masses.

        For a curve it is the mesh of the curve's parameter s.

        Examples
        --------
        >>> import femprior as fp
        >>> mesh = fp.solve(fp.Problem(fp.interval(0, 2), fisher=1)).mesh
        >>> float(mesh.p.max())
        2.0
        """
        if isinstance(self.distribution, MeshPrior | Curve):
            return skfem_mesh(self.distribution.psi.mesh)
        return None

    def wavefunction(self, *theta: ArrayLike) -> Array:
        """The root of `invariant_prior`, √ρ = ψ / (det g)^¼.

        Parameters
        ----------
        *theta : array_like
            A number or an array for each parameter. They must broadcast.

        Returns
        -------
        ndarray
            The values in the broadcast shape, and 0 outside Θ.

        Raises
        ------
        InputError
            If the prior lies on a curve or on points, and so has no density on Θ.

        Examples
        --------
        >>> import femprior as fp
        >>> result = fp.solve(fp.Problem(fp.interval(0, 2), fisher=1))
        >>> result.wavefunction([0.5, 1, 3]).round(1)
        array([0.7, 1. , 0. ])
        """
        prior = self.distribution
        if not isinstance(prior, MeshPrior):
            prior(*theta)  # says why there is no density

        def root(points: Array) -> Array:
            psi = prior.psi(points)
            inside = psi != 0
            if "volume" in self.profiles and inside.any():
                volume = np.abs(self._profiles["volume"](points[:, inside]))
                with np.errstate(divide="ignore"):
                    psi[inside] /= np.sqrt(volume)
            return psi

        return at_coordinates(root, len(self.names), theta)

    def invariant_prior(self, *theta: ArrayLike) -> Array:
        """The density per unit of the metric's volume, ρ = π / √det g.

        Without a metric it is the prior itself.

        Parameters
        ----------
        *theta : array_like
            A number or an array for each parameter. They must broadcast.

        Returns
        -------
        ndarray
            The values in the broadcast shape, and 0 outside Θ.

        Examples
        --------
        >>> import femprior as fp
        >>> result = fp.solve(fp.Problem(fp.interval(0, 2), fisher=1, metric=4))
        >>> print(f"{result.prior(1):.1f} {result.invariant_prior(1):.1f}")
        1.0 0.5
        """
        return self.wavefunction(*theta) ** 2

    def to_dict(self) -> dict[str, Any]:
        """The numbers and names, as Python's own types.

        Returns
        -------
        dict
            The attributes that are not None, under their own names. Point masses and
            curves are included, and a density on Θ is not.

        Examples
        --------
        >>> import femprior as fp
        >>> fp.solve(fp.Problem(fp.interval(0, 2), fisher=1)).to_dict()["names"]
        ['x']
        """
        plain: dict[str, Any] = files.plain_attributes(self) | {
            "rmse": self.rmse,
            "mode": self.mode.tolist(),
        }
        if self.terms is not None:
            plain["terms"] = Terms(*plain["terms"])._asdict()
        prior = self.distribution
        if isinstance(prior, PointMasses):
            plain["prior"] = {
                "points": prior.points.tolist(),
                "weights": prior.weights.tolist(),
            }
        elif prior.boundary_mass:
            plain["boundary_mass"] = prior.boundary_mass
        if isinstance(prior, Curve):
            plain["curve"] = {
                name: getattr(prior, name).tolist()
                for name in ("points", "s", "density")
            }
        return plain

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the prior.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw; by default in a new figure. Further panels, such as a zoom,
            share the place of these axes.

        Returns
        -------
        matplotlib.axes.Axes
            The first panel. Its data coordinates are the parameters themselves.

        Examples
        --------
        >>> from matplotlib.figure import Figure
        >>> import femprior as fp
        >>> result = fp.solve(fp.Problem(fp.interval(0, 2), fisher=1))
        >>> result.plot(Figure().add_subplot()).get_ylabel()
        'prior density'
        """
        from femprior.plotting import curve, density, masses
        from femprior.plotting.scene import Scene

        ties = np.empty((len(self.names), 0)) if self.ties is None else self.ties
        scene = Scene(
            self.names, self.targets, self._profiles, self.energy, self.bound, ties
        )
        prior = self.distribution
        if isinstance(prior, Curve):
            return curve.draw_curve(prior, scene, ax)
        if isinstance(prior, PointMasses):
            return masses.draw_masses(prior, scene, ax)
        draw = density.draw_line if len(self.names) == 1 else density.draw_map
        return draw(prior, scene, ax)

    def save(self, path: PathLike) -> None:
        """Write the result to a file, whole or not at all.

        Parameters
        ----------
        path : str or os.PathLike
            Its extension chooses the format. `.npz` holds everything, for `load`.
            `.vtu`, `.vtk`, `.msh` and `.xdmf` hold the prior as point data, for
            ParaView or Gmsh, and `.csv` holds the same data as a table.

        Raises
        ------
        InputError
            If the extension is unknown or the file cannot be written.

        Examples
        --------
        >>> from tempfile import TemporaryDirectory
        >>> import femprior as fp
        >>> result = fp.solve(fp.Problem(fp.interval(0, 2), fisher=1))
        >>> with TemporaryDirectory() as folder:
        ...     result.save(f"{folder}/prior.csv")
        """
        if files.require_result_format(Path(path).suffix) == ".npz":
            plain = files.plain_attributes(self)
            files.write(path, plain, self.distribution, self.proof, self._profiles)
        else:
            export(path, self.distribution, self._profiles, self.names)

    def _rows(self) -> dict[str, str]:
        return summary(self)

    def _table(self) -> Table:
        return replace(super()._table(), notes=[self.hint] if self.hint else [])


def load(path: PathLike) -> Result:
    """Read a result that `Result.save` wrote. Nothing in the file is run.

    Parameters
    ----------
    path : str or os.PathLike
        A `.npz` file, from this version of femprior or an earlier one.

    Returns
    -------
    Result
        The numbers, the prior and the field come back exactly. The `profiles` come back
        as piecewise polynomials.

    Raises
    ------
    InputError
        If the file is missing, damaged, too large or of a newer format.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> import femprior as fp
    >>> result = fp.solve(fp.Problem(fp.interval(0, 2), fisher=1))
    >>> with TemporaryDirectory() as folder:
    ...     result.save(f"{folder}/run.npz")
    ...     again = fp.load(f"{folder}/run.npz")
    >>> again.bound == result.bound
    True
    """
    arguments = files.read(path)
    if "terms" in arguments:
        arguments["terms"] = Terms(*arguments["terms"])
    return Result(**arguments)
