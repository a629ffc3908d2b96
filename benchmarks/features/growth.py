"""How the time of real experiments grows with their pixels and samples."""

from functools import partial

from experiment_problems import long_tone, two_sources
from harness import Job

import femprior as fp


def grown(method, make, count: int, size: int):
    experiment = make(count * size)
    return lambda: method(experiment.problem())


JOBS = [
    Job(f"{method.__name__}: {name}", partial(grown, method, make, count))
    for method in (fp.solve, fp.tighten, fp.minimax)
    for name, make, count in (
        ("two sources on 24 or 240 pixels", two_sources, 24),
        ("a tone of 300 or 3,000 samples", long_tone, 300),
    )
]
