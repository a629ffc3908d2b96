"""Where should three anchors for radio ranging hang in a hall with pillars?

The left maps show the Cramér-Rao error at each place. The right ones show the places
that the ranges confuse: anchors near a line cannot tell a tag from its mirror image.
For a floor plan of your own, use `fp.read_mesh("plan.msh")` in place of the polygon.
"""

import matplotlib.pyplot as plt
import numpy as np

import femprior as fp

# Lengths are in metres.
WALLS = [(0, 0), (24, 0), (24, 8), (14, 8), (14, 14), (0, 14)]
PILLARS = [[(x, 4), (x + 1, 4), (x + 1, 5), (x, 5)] for x in (5, 11, 18)]
LAYOUTS = {
    "along the aisle": np.array([(2, 7), (12, 7.5), (22, 7)]),
    "in the corners": np.array([(0, 0), (24, 0), (7, 14)]),
}
HEIGHT = 2.0  # of the anchors above the tag
NOISE = 0.3  # of one range
floor = fp.polygon(WALLS, PILLARS)


def positioning(layout):
    """Finding a tag's position from one range to each anchor."""
    east, north = LAYOUTS[layout].T[:, :, None]

    def ranges(x, y):
        return np.sqrt((x - east) ** 2 + (y - north) ** 2 + HEIGHT**2)

    return fp.Problem(floor, model=fp.models.normal(ranges, NOISE), target="all")


sweep = fp.sweep(positioning, LAYOUTS, method=fp.minimax, tol=1e-2)
print(sweep)
print(f"The limit is lower with the anchors {sweep.values[sweep.rmse.argmin()]}.")

figure, rows = plt.subplots(2, 2, figsize=(11, 6.5), layout="constrained")
for (left, right), layout, result in zip(rows, LAYOUTS, sweep.results, strict=True):
    positioning(layout).plot(left).set_title(f"anchors {layout}")
    result.plot(right).set_title(f"worst-case RMSE ≥ {int(100 * result.rmse)} cm")
    for ax in (left, right):
        ax.plot(*LAYOUTS[layout].T, "^", color="red", markersize=9)
figure.savefig("anchor_layout.png", dpi=150)
