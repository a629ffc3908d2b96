"""A camera or a mode sorter, to measure the separation of two faint sources?

A camera's information vanishes as the sources merge, so its worst-case mean-square
error falls only like 1/√n. Spatial-mode demultiplexing (SPADE) keeps the rate 1/n.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import femprior as fp

# Lengths are in nm.
BLUR = 100.0  # the standard deviation of the point-spread function
EDGES = np.linspace(-700, 700, 29)[:, None]  # of the pixels
ORDERS = np.arange(6)[:, None]  # of the modes that are counted
GOAL = 5


def camera(separation):
    """A photon's chance of each pixel."""
    left = stats.norm.cdf(EDGES, -separation / 2, BLUR)
    right = stats.norm.cdf(EDGES, separation / 2, BLUR)
    return np.diff(left + right, axis=0) / 2 + 1e-9


def spade(separation):
    """A photon's chance of each of the first Hermite-Gauss modes."""
    return stats.poisson.pmf(ORDERS, (separation / (4 * BLUR)) ** 2)


figure, ax = plt.subplots(layout="constrained")
for name, rates in {"camera": camera, "SPADE": spade}.items():
    problem = fp.Problem(fp.box(separation=(0, 400)), model=fp.models.poisson(rates))
    sweep = fp.sweep(problem, n=np.geomspace(1, 1e6, 13))
    sweep.plot(ax, label=name)
    photons = fp.sample_size(problem, rmse=GOAL, tol=1e-2)
    print(f"{name}: {GOAL} nm is impossible with fewer than {int(photons):,} photons")

ax.set(xlabel="photons", ylabel="worst-case mean-square error (nm²)")
figure.savefig("super_resolution.png", dpi=150)
