"""Branch and bound leads to a planted spike, and the mesh follows a planted wall."""

import numpy as np
import pytest

import femprior as fp
from femprior.fields.formula import Formula
from femprior.resolution.enclosures import branch_and_bound
from femprior.resolution.subject import Simplices

SQUARE = fp.box((0, 1), (0, 1))


def leads_of(text):
    cells = Simplices.cells_of(SQUARE.mesh)
    return branch_and_bound([Formula(text, "xy").enclose], cells, np.eye(3))[0]


def distances(owners, flat, point):
    return np.linalg.norm(SQUARE.mesh.place(flat, owners).T - point, axis=1)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("other_row", ["x", "1/hypot(x - {a} - 1e-3, y - {b})"])
def test_a_spike_is_found_even_if_another_row_has_a_pole(seed, other_row):
    random = np.random.default_rng(seed)
    a, b = random.uniform(0.05, 0.95, 2)
    width = 10 ** random.uniform(-10, -5)
    spike = f"1 + exp(-((x - {a})^2 + (y - {b})^2)/{width}^2)"
    leads = leads_of(f"[{spike}, {other_row.format(a=a, b=b)}]")
    assert distances(*leads.spikes(), [a, b]).min() < 5 * width


def test_a_pole_is_followed_down_to_rounding_and_is_no_spike_in_its_cell():
    leads = leads_of("1/hypot(x - 0.31, y - 0.17)")
    at_pole = distances(leads.owners, leads.centres, [0.31, 0.17]) < 1e-12
    assert at_pole.any()
    assert not np.isin(leads.spikes()[0], leads.owners[at_pole]).any()


@pytest.mark.parametrize(("slope", "width"), [(0, 1e-6), (0.3, 1e-6), (0, 1.25e-8)])
def test_the_cells_that_are_kept_lie_on_one_side_of_a_thin_wall(slope, width):
    features = fp.Problem(
        SQUARE, f"1 + {1 / width}*(abs(x + {slope}*y - 0.603) < {width})"
    ).features
    x, y = features.mesh.vertices[:, features.mesh.cells]
    across = (x + slope * y - 0.603) / width
    assert not ((across.min(axis=0) < -1.01) & (across.max(axis=0) > 1.01)).any()
    assert features.covers_domain or width < 1e-7


def test_a_smooth_model_whose_terms_cancel_keeps_all_of_its_domain():
    model = fp.models.normal("[(x - sin(x))/x^3, y]", 0.01)
    problem = fp.Problem(fp.box((0.05, 1), (0.1, 1)), model=model, target="all")
    assert problem.features.covers_domain
