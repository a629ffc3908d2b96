"""How far out of line must three beacons stand before a position is unambiguous?

Beacons in a line give the same ranges for a point and its mirror image. The Fisher
information is local and cannot see that, so `solve` rates both layouts about alike.
"""

import matplotlib.pyplot as plt
import numpy as np

import femprior as fp

ROOM = fp.box((0, 20), (0, 8))  # in metres
HEIGHT = 2.0  # of the beacons above the receiver
NOISE = 0.3  # of a range


def layout(offset):
    """The problem with the middle beacon this far out of line."""
    east = np.array([[0], [10], [20]])
    north = np.array([[4], [4 + offset], [4]])

    def ranges(x, y):
        return np.sqrt((x - east) ** 2 + (y - north) ** 2 + HEIGHT**2)

    return fp.Problem(ROOM, model=fp.models.normal(ranges, NOISE), target="all")


offsets = [0.3, 3.0]
figure, rows = plt.subplots(len(offsets), figsize=(7, 6), layout="constrained")
for offset, ax in zip(offsets, rows, strict=True):
    problem = layout(offset)
    result = fp.minimax(problem)
    print(f"{offset} m out of line: solve gives {fp.solve(problem).rmse:.2f} m")
    print(result)
    result.plot(ax)
    ax.plot([0, 10, 20], [4, 4 + offset, 4], "k^")
    ax.set_title(f"{offset} m out of line: at least {int(100 * result.rmse)} cm off")
figure.savefig("mirror_ambiguity.png", dpi=150)
