"""How well can one camera frame place a molecule, if flux and background are unknown?

An astigmatic lens stretches the spot along x above the focus and along y below it.
There are five parameters, of which three are targets. The plot shows the scenes that
the camera confuses.
"""

import numpy as np
from scipy import special

import femprior as fp

# Lengths are in µm.
EDGES = np.linspace(-0.55, 0.55, 12)[:, None]  # of 11 × 11 pixels
WAIST = 0.12
FOCAL_SHIFT = 0.25
DEPTH_OF_FOCUS = 0.4


def shares(centre, defocus):
    """The share of the light in each row or column of pixels."""
    width = WAIST * np.hypot(1, defocus / DEPTH_OF_FOCUS)
    return np.diff(special.ndtr((EDGES - centre) / width), axis=0)


def counts(x, y, z, photons, background):
    """The mean count in each pixel."""
    spot = shares(x, z - FOCAL_SHIFT)[:, None] * shares(y, z + FOCAL_SHIFT)
    return (photons * spot + background).reshape(121, -1)


domain = fp.box(
    x=(-0.05, 0.05),
    y=(-0.05, 0.05),
    z=(-0.6, 0.6),
    photons=(300, 1000),
    background=(5, 20),
)
problem = fp.Problem(domain, model=fp.models.poisson(counts), target=["x", "y", "z"])
result = fp.minimax(problem)
print(result)

in_focus = problem.cramer_rao(0, 0, 0, 650, 12) ** 0.5
print(f"A molecule in focus has a Cramér-Rao bound of {1000 * in_focus:.0f} nm.")
print(f"Every estimator is off by at least {int(1000 * result.rmse)} nm somewhere.")
result.plot().figure.savefig("molecule_in_3d.png", dpi=150)
