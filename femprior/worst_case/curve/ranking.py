"""The curves through some seeds, in the order of their bounds."""

from dataclasses import dataclass

import numpy as np

from femprior.arrays import TINY, Array
from femprior.domains.paths import Paths
from femprior.worst_case.curve.flow import Flow
from femprior.worst_case.curve.states import NODES, State, nodes, state_of
from femprior.worst_case.curve.trace import trace

MAX_ROUNDS = 24  # of bisection
MAX_CELLS = 40  # on a curve
SHORTEST = 1e-7  # of a curve, in widths of Θ; along less, rounding hides its targets


@dataclass(frozen=True, eq=False)
class CurveState:
    """An integral curve with its state."""

    seed: Array  # (p,)
    path: Paths
    whole: bool  # whether it runs from boundary to boundary
    state: State
    gain: float = 0.0  # relative, that a search still expects near it

    @property
    def bound(self) -> float:
        return self.state.bound

    @property
    def peak(self) -> Array:
        """The point θ (p, 1) at which the prior peaks."""
        return self.path.at(np.array([self.state.mode]))[0]


def ranked(
    flow: Flow, seeds: Array, best_prior: bool, accuracy: float
) -> list[CurveState]:
    """The curves through seeds (p, m) that have a bound, best first.

    Cells are bisected until the bound is accurate, or clearly behind the best.
    """
    paths, whole = trace(flow, seeds, accuracy)
    lengths = np.bincount(paths.owner, flow.speed(paths.tangent[:, 0] * paths.step))
    curves = np.flatnonzero(lengths > SHORTEST).tolist()
    meshes = {k: _first_vertices(*paths.ends[:, k]) for k in curves}
    states: dict[int, State] = {}
    for _ in range(MAX_ROUNDS):
        if not meshes:
            break
        states |= _states(flow, paths, meshes, best_prior)
        highest = max(state.bound for state in states.values())
        finer = {}
        for k, vertices in meshes.items():
            errors = states[k].errors
            allowed = max(accuracy, (1 - states[k].bound / (highest + TINY)) / 10)
            if errors.sum() > allowed and len(errors) < MAX_CELLS:
                marked = errors > max(allowed / len(errors), errors.max() / 100)
                finer[k] = np.union1d(
                    vertices, nodes(vertices, np.array([0.5]))[marked]
                )
        meshes = finer
    # Of curves that tie but for rounding, the first stays first.
    order = sorted(states, key=lambda k: -round(states[k].bound / (highest + TINY), 12))
    return [
        CurveState(seeds[:, k], paths.curve(k), whole[k], states[k])
        for k in order
        if states[k].bound > 0
    ]


def _first_vertices(low: float, high: float) -> Array:
    """Two cells on each side of the seed, so that a narrow well around it shows."""
    middle = 0 if min(-low, high) > 1e-4 * (high - low) else (low + high) / 2
    return np.array([low, (low + middle) / 2, middle, (middle + high) / 2, high])


def _states(
    flow: Flow, paths: Paths, meshes: dict[int, Array], best_prior: bool
) -> dict[int, State]:
    """The states on these curves and vertices, from one call of the model."""
    # The ends of a cell are sampled just inside it, where a pole is still finite.
    s = [nodes(vertices, NODES.clip(1e-9, 1 - 1e-9)) for vertices in meshes.values()]
    sizes = [len(own) for own in s]
    theta, tangents = paths.at(np.concatenate(s), np.repeat(list(meshes), sizes))
    terms = flow.terms(flow.region.clipped(theta), tangents)
    parts = np.split(terms, np.cumsum(sizes)[:-1], axis=1)
    states = map(state_of, meshes.values(), parts)
    if best_prior:
        states = map(State.with_best_prior, states)
    return dict(zip(meshes, states, strict=True))
