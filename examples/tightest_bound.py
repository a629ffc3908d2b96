"""How much does the choice of prior and field matter?

The problem is a Poisson rate above a background, with few counts. The ground state's
bound is cheap, and tight at large n. With few data the best prior moves its mass onto
the ends of the range, the bound rises threefold and more, and the ceiling shows that
nothing is left to gain.
"""

import matplotlib.pyplot as plt
import numpy as np

import femprior as fp

problem = fp.Problem(fp.box(signal=(0, 3)), model=fp.models.poisson("signal + 0.5"))
exposures = np.geomspace(0.1, 1000, 9)
ground = fp.sweep(problem, exposures)
best = fp.sweep(problem, exposures, method=fp.tighten)

for n, low, result in zip(exposures, ground.bound, best.results, strict=True):
    gain, left = result.bound / low, result.ceiling / result.bound - 1
    print(
        f"n = {n:6.4g}: tighten gains {gain:.2f}×, "
        f"and is within {left:.1%} of its ceiling"
    )

figure, ax = plt.subplots(figsize=(5, 4), layout="constrained")
ground.plot(ax, label="solve")
best.plot(ax, label="tighten")
figure.savefig("tightest_bound.png", dpi=150)

fp.tighten(problem.replace(n=3), tol=1e-4).plot().figure.savefig(
    "tightest_prior.png", dpi=150
)
