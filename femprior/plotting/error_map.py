"""A map of an error over Θ, for any number of parameters."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm

from femprior.arrays import Array
from femprior.distributions import Profile
from femprior.domains.domain import MAX_MESHED, Domain
from femprior.errors import InputError
from femprior.plotting.canvas import BLUE, axes, brief, legend, scale_of
from femprior.plotting.geometry import DrawnDomain, grids, midpoints, slices
from femprior.plotting.line import SAMPLES, x_axis, y_axis
from femprior.plotting.maps import affordable, draw_maps, map_panels, rings


def draw_error_map(
    mse: Profile,
    domain: Domain,
    names: Sequence[str],
    label: str,
    ax: Axes | None,
    *,
    worst: Array | None = None,
    evaluations: int | None = None,
) -> Axes:
    """Draw the root of a mean-square error as a line, a map or three slices.

    Parameters
    ----------
    mse : callable
        From points (p, m) of Θ to values (m,), which may be infinite.
    domain : Domain
    names : sequence of str
        The names of the parameters.
    label : str
        The name of what is drawn.
    ax : Axes or None
    worst : ndarray (p,), optional
        The place of the largest error, which is marked. Slices pass through it, or
        else through the worst of a sample.
    evaluations : int, optional
        About how many points `mse` is given. A map is interpolated between them. By
        default it gets as many as its cost allows.
    """
    evaluations = evaluations or affordable(mse)
    p = domain.dimension
    mesh = domain.mesh if p <= MAX_MESHED else None
    space = DrawnDomain(names, domain.bounds, domain.contains, mesh)
    if p == 1:
        x = midpoints(domain.bounds[:, 0], min(evaluations, SAMPLES))
        x = x if worst is None else np.union1d(x, worst)
        rmse = _rmse(space, mse, x[None], label)
        ax = _draw_line(axes(ax), space, x, rmse, label)
        if worst is not None:
            rings(ax, np.array([worst, rmse[x == worst]]), "worst")
        return ax

    sample = domain.sample(evaluations // 20 + 2)
    centre = sample[:, 0] if worst is None else worst
    if worst is None and p > 2:
        errors = _rmse(space, mse, sample, label)
        centre = sample[:, np.nan_to_num(errors, posinf=0).argmax()]
    shown = range(p) if p <= 3 else _most_telling(space, mse, centre, sample[:, :8])
    views = slices(domain.bounds, centre, shown)
    theta = grids(views, evaluations)
    if worst is not None:
        # An estimator is often worst on the boundary, so the outer pixels show that.
        for i, view in enumerate(views):
            across, along = view.axes
            for axis, row in ((across, theta[across, i].T), (along, theta[along, i])):
                row[[0, -1]] = domain.bounds[:, [axis]]
    values = _rmse(space, mse, theta, label)
    axs = map_panels(ax, views, 1)
    draw_maps(axs, space, views, values, "viridis", scale_of(values), label)
    if worst is not None:
        for panel, view in zip(axs, views, strict=True):
            rings(panel, worst[view.axes], "worst")
        legend(axs[0], below=True)
    return axs[0]


def _rmse(space: DrawnDomain, mse: Profile, theta: Array, label: str) -> Array:
    values = np.sqrt(space.values(mse, theta))
    if not np.isfinite(values).any():
        raise InputError(
            f"There is nothing to draw: the {label} is infinite everywhere. The data "
            "cannot tell the target apart from the other parameters, or n is 0."
        )
    return values


def _most_telling(
    space: DrawnDomain, mse: Profile, centre: Array, sample: Array
) -> list[int]:
    """The three parameters along which the error changes most, away from a point."""
    # The line along axis j takes its coordinate j from the sample (p, m).
    moves = np.eye(len(centre), dtype=bool)[:, :, None]
    lines = np.where(moves, sample[:, None], centre[:, None, None])
    values = np.ma.masked_invalid(space.values(mse, lines))
    return sorted(values.std(axis=1).filled(0).argsort()[-3:])


def _draw_line(ax: Axes, space: DrawnDomain, x: Array, rmse: Array, label: str) -> Axes:
    ax.plot(x, rmse, color=BLUE)
    x_axis(ax, space.names[0], *space.box[:, 0])
    scale = scale_of(rmse)
    low, high = np.asarray(scale.inverse([0, 1]))
    if isinstance(scale, LogNorm):
        ax.set(yscale="log", ylim=(low / 1.2, high * 1.2), ylabel=brief(label))
    else:
        y_axis(ax, label, 0, high)
    ax.grid(color="0.9")
    return ax
