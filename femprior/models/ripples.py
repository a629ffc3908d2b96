"""Narrow features of a density that have no net mass, such as a dispersive line.

A density's integrals are checked by its total mass, which cannot show these. So the
series on which they rest are compared with the density at many more data.
"""

from functools import partial

import numpy as np
from numpy.polynomial import legendre

from femprior.arrays import INPUT_ROUNDING, Array
from femprior.domains.mesh import Mesh
from femprior.fields.formula import Formula
from femprior.models.mass import MASS_ROUNDING, LocatedDensity
from femprior.models.panels import INSET, Panels, by_owner, integrate, roughness
from femprior.resolution.checks import ENDS_AND_MIDDLE
from femprior.resolution.enclosures import branch_and_bound
from femprior.resolution.subject import Simplices

# Each panel is examined in so many parts.
PARTS = 16
# At a jump, a series misses by up to so many times its error estimate.
OVERSHOOT = 100


@np.errstate(all="ignore")
def displaced_mass(
    model: LocatedDensity, formula: Formula | None, theta: Array
) -> Array:
    """∫ |p − its series| (m,) at points (p, m), beyond the series' known error."""
    mass = model.mass(theta)
    series = mass.series[0]
    allowed = OVERSHOOT * roughness(series) + 10 * INPUT_ROUNDING * series[0]
    # An unresolved panel, as in the tail of sinc², has its mass in its error already.
    chosen = (mass.by_panel[0] > MASS_ROUNDING) & (allowed < series[0])
    if not chosen.any():
        return np.zeros(theta.shape[1])
    panels = mass.panels.select(chosen)
    series = series[:, chosen]
    allowed = allowed[chosen]
    points = theta[:, panels.owners]
    widths = panels.high - panels.low

    def excess(owners: Array, shares: Array) -> Array:
        p = model.along(panels.low[owners] + shares * widths[owners], points[:, owners])
        fitted = legendre.legval(2 * shares - 1, series[:, owners], tensor=False)
        return (np.abs(p - fitted) - allowed[owners]).clip(0)[None] * widths[owners]

    edges = np.linspace(INSET, 1 - INSET, PARTS + 1)
    parts = Panels.between(np.tile(edges, (len(widths), 1)))
    if formula is not None:
        enclose = partial(_enclosed, model, formula, panels, points)
        parts = _cut_at_leads(enclose, parts)
    found = integrate(excess, parts, len(widths), 0.1, floor=MASS_ROUNDING)
    totals = by_owner(found.value, panels.owners, theta.shape[1])[0]
    return (totals - mass.error[0] - MASS_ROUNDING).clip(0)


def _cut_at_leads(enclose: partial, parts: Panels) -> Panels:
    """The parts of all panels, laid end to end and cut where an enclosure leads."""
    ends = parts.owners + np.array([parts.low, parts.high])
    mesh = Mesh.from_cells(ends.reshape(1, -1), np.arange(ends.size).reshape(2, -1))
    leads, _ = branch_and_bound([enclose], Simplices.cells_of(mesh), ENDS_AND_MIDDLE)
    cuts = np.union1d(ends, mesh.place(leads.centres, leads.owners))
    owners = cuts[:-1].astype(int)
    cut = Panels(owners, cuts[:-1] - owners, cuts[1:] - owners)
    return cut.select(cut.high < 1)


def _enclosed(
    model: LocatedDensity, formula: Formula, panels: Panels, theta: Array, ends: Array
) -> tuple[Array, Array]:
    """Bounds on the formula between ends (1, V, m): a panel's number plus a share."""
    shares, numbers = np.modf(ends)
    owners = numbers.astype(int)
    u = panels.low[owners] + shares * (panels.high - panels.low)[owners]
    return formula.enclose(np.vstack([model.axis.data(u)[0], theta[:, owners[0]]]))
