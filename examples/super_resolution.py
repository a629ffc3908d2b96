"""How well can a camera, or a mode sorter, measure two faint sources' separation?

A camera's information vanishes as the sources merge, so its worst-case error falls only
like n^(-1/2). Spatial-mode demultiplexing (SPADE) keeps the rate 1/n, as long as the
sorter is centred on the pair.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import factorial

import femprior as fp

BLUR = 100.0  # nm, the standard deviation of the point-spread function
PITCH = 50.0  # nm
PIXELS = PITCH * np.arange(-14, 15)[:, None]
ORDERS = np.arange(6)[:, None]  # of the modes that are counted


def image(separation, centroid=0.0):
    """A photon's chance of each pixel of the camera, sampled at its centre."""
    spots = [
        np.exp(-(((PIXELS - centroid + side * separation) / BLUR) ** 2) / 2)
        for side in (-0.5, 0.5)
    ]
    return PITCH * sum(spots) / (2 * np.sqrt(2 * np.pi) * BLUR)


def modes(separation, centroid=0.0):
    """A photon's chance of each of the first Hermite-Gauss modes."""
    offsets = [(centroid + side * separation) / (2 * BLUR) for side in (-0.5, 0.5)]
    return sum(np.exp(-(offset**2)) * (offset**2) ** ORDERS for offset in offsets) / (
        2 * factorial(ORDERS)
    )


models = {"camera": fp.models.poisson(image), "SPADE": fp.models.poisson(modes)}
photons = np.geomspace(1, 1e6, 13)
known = fp.box(separation=(0, 400))  # nm
unknown = known * fp.box(centroid=(-5, 5))

figure, ax = plt.subplots(figsize=(6.5, 4.5), layout="constrained")
for name, model in models.items():
    problem = fp.Problem(known, model=model, target="separation")
    sweep = fp.sweep(problem, photons)
    sweep.plot(ax, label=name)
    needed = fp.sample_size(problem, rmse=5)
    print(
        f"{name}: rate {sweep.rate:.2f}; "
        f"5 nm is impossible with fewer than {int(needed):,} photons"
    )

    result = fp.solve(problem.replace(domain=unknown, n=1e4), tol=1e-2)
    colour, label = ax.lines[-1].get_color(), f"{name}, centroid within ±5 nm"
    ax.plot(
        result.n,
        result.bound,
        "s",
        color=colour,
        fillstyle="none",
        markersize=10,
        label=label,
    )
    centred = fp.solve(problem.replace(n=result.n))
    print(
        f"  RMSE bound at 10⁴ photons: {centred.rmse:.3g} nm; "
        f"centroid unknown, {result.rmse:.3g} nm"
    )

ax.set(xlabel="photons", ylabel="worst-case MSE of the separation (nm²)")
ax.legend(frameon=False, loc="lower left")
figure.savefig("super_resolution.png", dpi=150)
