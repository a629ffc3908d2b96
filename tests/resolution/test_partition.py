"""The routine that resolves a function finds what was planted in it."""

import numpy as np
import pytest

import femprior as fp
from femprior.domains.refine import refine
from femprior.fields import as_field
from femprior.resolution.meshes import edge_crossings, resolving
from femprior.resolution.subject import Simplices, Subject
from femprior.resolution.survey import Resolution

UNIT = fp.interval(0, 1)


def resolved(spec, domain=UNIT):
    names = tuple("xyz"[: domain.dimension])
    field = as_field(spec, what="f", names=names, domain=domain)
    return Resolution(Subject.of(field, field), domain.mesh)


@pytest.mark.parametrize("formula", ["sin(5*x)", "exp(x) / (2 + x)", "1e9 + x"])
def test_a_smooth_function_needs_no_breakpoint(formula):
    assert not resolved(formula).has_hidden_features


@pytest.mark.parametrize("seed", range(5))
def test_a_jump_and_a_kink_are_placed_and_told_apart(seed):
    jump, kink = np.random.default_rng(seed).uniform(0.05, 0.95, 2)
    found = resolved(lambda x: np.sin(3 * x) + (x > jump) + np.abs(x - kink))
    assert found.jumps[0] == pytest.approx(jump, abs=1e-12)
    assert found.jumps.size
    assert np.abs(found.singular_points - kink).min() < 1e-9


@pytest.mark.parametrize("width", [1e-4, 1e-7, 1e-10])
def test_an_enclosure_leads_to_a_spike_of_any_width(width):
    found = resolved(f"x + exp(-((x - 0.61803) / {width})^2)")
    assert np.abs(found.breakpoints(graded=False) - 0.61803).min() < width


def test_rounded_values_are_noise_and_no_jumps():
    found = resolved(lambda x: np.sin(x).round(4))
    assert found.noise == pytest.approx(1e-4, rel=0.01)
    assert not found.jumps.size


def test_a_flat_wall_is_cut_out_of_the_triangles():
    square = UNIT * UNIT
    found = resolved("clip((x + 0.3*y - 0.6) / 1e-6, -1, 1)", square)
    mesh, _, unresolved = resolving([found], square.mesh)
    sides = (np.array([1, 0.3]) @ mesh.vertices - 0.6)[mesh.cells]
    crossing = (sides.min(axis=0) < 0) & (sides.max(axis=0) > 0)
    assert not unresolved.any()
    assert np.abs(sides[:, crossing]).max() < 2e-6


def test_rounding_where_a_function_vanishes_on_an_oblique_side_is_no_kink():
    def root(theta, roots):
        x, y = theta
        return np.sqrt((x * y * (1 - x - y)).clip(0))

    mesh = refine(refine(refine(fp.polygon([(0, 0), (1, 0), (0, 1)]).mesh)))
    assert np.isnan(edge_crossings(root, Simplices.cells_of(mesh), kinks=True)).all()
