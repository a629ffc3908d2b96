"""The bearing of a source seen by a line of antennas, up to endfire.

Its amplitude and phase are unknown. At endfire the ordinary Cramér-Rao bound is
infinite, which says nothing. The worst-case bound is finite.
"""

import matplotlib.pyplot as plt
import numpy as np

import femprior as fp

ANTENNAS = np.arange(8)[:, None] / 2  # positions, in wavelengths
SNAPSHOTS = 100


def signal(bearing, amplitude, phase):
    """Each antenna's voltage in units of the noise, at degrees from broadside."""
    return amplitude * np.exp(
        1j * (phase + 2 * np.pi * ANTENNAS * np.sin(np.radians(bearing)))
    )


domain = fp.box(bearing=(0, 90), amplitude=(0.5, 2), phase=(-np.pi, np.pi))
problem = fp.Problem(
    domain, model=fp.models.normal(signal), n=SNAPSHOTS, target="bearing"
)
result = fp.solve(problem, tol=1e-3)
print(f"Cramér-Rao bound at endfire: {problem.cramer_rao(90, 0.5, 0)}")
print(f"Worst-case RMSE bound {result.rmse:.3g}°, hardest near {result.mode[0]:.0f}°")

figure, (top, bottom) = plt.subplots(
    2, sharex=True, figsize=(6.5, 5), layout="constrained"
)
bearing = np.linspace(0, 89.9, 400)
top.semilogy(
    bearing,
    np.sqrt(problem.cramer_rao(bearing, 0.5, 0)),
    label="Cramér-Rao: unbiased estimators",
)
top.axhline(result.rmse, color="#D55E00", label="worst case: every estimator")
top.set(ylabel="RMSE (°)", title=f"{SNAPSHOTS} snapshots of the weakest signal")
top.legend(frameon=False)
along, density = result.curve.points[0], result.curve.density
bottom.fill_between(along, density / density.max(), color="#D55E00", alpha=0.6)
bottom.set(
    xlabel="bearing (°)",
    ylabel="hardest prior (relative)",
    xlim=(0, 90),
    ylim=(0, 1.05),
)
figure.savefig("direction_of_arrival.png", dpi=150)
