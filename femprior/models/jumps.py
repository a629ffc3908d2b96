"""The search for jumps in a function of θ."""

from collections.abc import Callable

import numpy as np

from femprior.arrays import Array
from femprior.domains.domain import Domain
from femprior.fields.stencils import inside
from femprior.models.panels import Panels, lobatto, roughness

# Lines through Θ per parameter beyond the first, and at most. A patch that none of them meets is not seen.
LINES, MOST_LINES = 24, 96
# The first stretches on all the lines together, or for a costly model fewer; but 5 on each line at least.
STRETCHES = 1024
# The roughest stretches that are followed. A kink or a wiggle soon drops behind a jump.
BEAM = 48
# A step below this share of a value's range is taken for noise.
SMALLEST_JUMP = 1e-6
# A jump keeps its height as a stretch shrinks 256-fold; even the cusp |x|^0.1 keeps only 0.57 of it.
KEPT_HEIGHT = 0.8
NODES = 13
# Stretches reach this share beyond their ends, so that no jump falls between two.
OVERLAP = 0.001


def find_jumps(f: Callable[[Array], Array], domain: Domain, cost: int) -> Array:
    """Up to BEAM points where f (p, m) -> (..., m) jumps, by zooming in on its roughest stretches."""
    start, along = lines(domain)
    unit, to_series = lobatto(NODES)
    unit = (1 + 2 * OVERLAP) * unit - OVERLAP
    finest = 256 * max(np.spacing(np.abs(domain.bounds).max(axis=0)) / np.ptp(domain.bounds, axis=0))
    typical = f(domain.sample(64))
    typical = np.nan_to_num(typical.reshape(-1, typical.shape[-1]), posinf=0, neginf=0)
    spread = np.median(np.abs(typical - typical[:, :1]), axis=1) + 1e-7 * np.median(np.abs(typical), axis=1)
    spread = np.maximum(spread, 1e-7 * np.abs(typical).max() + 1e-300)[:, None, None]

    def points(panels: Panels) -> Array:
        return start[:, None, panels.owners] + along[:, None, panels.owners] * panels.at(unit)

    def values(panels: Panels) -> Array:
        """f in units of its spread, NaN outside Θ."""
        theta = points(panels).reshape(len(start), -1)
        held = inside(domain, theta)
        out = np.full((len(typical), theta.shape[1]), np.nan, typical.dtype)
        if held.any():
            out[:, held] = f(theta[:, held]).reshape(len(typical), -1)
        return out.reshape(len(typical), NODES, -1) / spread

    count = start.shape[1]
    parts = max(STRETCHES // (count * cost), 5)
    inset = OVERLAP / parts  # a node beyond the end of its line would look like a kink
    panels = Panels.between(np.tile([inset, 1 - inset], (count, 1))).split(parts)
    with np.errstate(all="ignore"):
        while True:
            seen = bridged(values(panels))
            rough = np.nan_to_num(roughness(to_series @ seen) / (1 + np.abs(seen).min(axis=1))).max(axis=0)
            order = np.argsort(-rough, kind="stable")[:BEAM]
            panels = panels.select(order[rough[order] > SMALLEST_JUMP / NODES])
            if not len(panels.low):
                return start[:, :0]
            if panels.high[0] - panels.low[0] < finest:
                break
            panels = panels.split(4)
        margin = 128 * (panels.high - panels.low)
        wide = Panels(panels.owners, panels.low - margin, panels.high + margin)
        near, far = (np.abs(v[:, -1] - v[:, 0]) for v in (values(panels), values(wide)))
        jumps = ((near > SMALLEST_JUMP) & (np.abs(near / far - 1) < 1 - KEPT_HEIGHT)).any(axis=0)
    return points(panels)[:, NODES // 2, jumps]


def bridged(values: Array) -> Array:
    """Values (k, nodes, panels) with gaps held at the last value before them, or the first after."""
    known = np.isfinite(values).all(axis=0)
    last = np.maximum.accumulate(np.where(known, np.arange(NODES)[:, None], known.argmax(axis=0)), axis=0)
    return np.take_along_axis(values, last[None], axis=1)


def lines(domain: Domain) -> tuple[Array, Array]:
    """The starts and spans (p, lines) of chords of the box around Θ, through points of Θ."""
    p, (low, high) = domain.dimension, domain.bounds[:, :, None]
    through = domain.sample(min(max(LINES * (p - 1), 1), MOST_LINES))
    direction = np.random.default_rng(0).standard_normal(through.shape) * (high - low)
    reach = np.sort([(low - through) / direction, (high - through) / direction], axis=0)
    back, forth = reach[0].max(axis=0), reach[1].min(axis=0)
    return through + back * direction, (forth - back) * direction
