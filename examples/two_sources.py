"""How well can the distance between two sources of unknown brightness be known?

The positions are ordered, left < right, so they range over a triangle. With one target
the worst prior lies on a curve, which shows the scenes that the camera confuses.
"""

import matplotlib.pyplot as plt
import numpy as np

import femprior as fp

PIXELS = np.linspace(-2, 4, 9)[:, None]  # in widths of the blur
BACKGROUND = 0.02  # photons per pixel and frame
FRAMES = 10_000


def photons(left, right, left_flux, right_flux):
    """The mean count in each pixel of one frame."""
    spots = left_flux * np.exp(-((PIXELS - left) ** 2) / 2) + right_flux * np.exp(
        -((PIXELS - right) ** 2) / 2
    )
    return BACKGROUND + 0.3 * spots


positions = fp.polygon([(0, 0), (2, 2), (0, 2)])
unknown = fp.Problem(
    positions * fp.box((0.5, 1.5), (0.5, 1.5)),
    model=fp.models.poisson(photons),
    n=FRAMES,
    target="right - left",
    names=["left", "right", "left_flux", "right_flux"],
)
known = fp.Problem(
    positions,
    model=fp.models.poisson(lambda left, right: photons(left, right, 1, 1)),
    n=FRAMES,
    target="right - left",
    names=["left", "right"],
)

results = {
    "both fluxes known to be 1": fp.solve(known),
    "fluxes unknown": fp.solve(unknown, tol=1e-3),
}
figure, rows = plt.subplots(2, figsize=(10, 8.5), layout="constrained")
for (label, result), row in zip(results.items(), rows, strict=True):
    left, right = result.mode[:2]
    print(
        f"{label}: worst-case error at least {result.rmse:.4f} widths, "
        f"near a distance of {right - left:.2f}"
    )
    result.plot(row)
figure.savefig("two_sources.png", dpi=150)
