"""Radio ranging in a hall with pillars: the worst place, and the better layout.

Each anchor measures its distance to the tag, with noise that grows with that distance.
For a floor plan of your own, use `fp.read_mesh("plan.msh")` in place of the polygon.
"""

import matplotlib.pyplot as plt
import numpy as np

import femprior as fp

ROUNDS = 10  # of ranging to every anchor
walls = [(0, 0), (24, 0), (24, 8), (14, 8), (14, 14), (0, 14)]  # m
pillars = [
    [(x, y), (x + 1, y), (x + 1, y + 1), (x, y + 1)]
    for x, y in [(5, 4), (5, 9), (11, 4), (18, 4)]
]
floor = fp.polygon(walls, pillars)

layouts = {
    "in the middle": np.array([(8, 3), (14, 3), (14, 7), (8, 10)]),
    "on the walls": np.array([(0, 0), (14, 0), (24, 8), (7, 14)]),
}


def ranging(anchors):
    def distances(x, y):
        return np.hypot(x - anchors[:, :1], y - anchors[:, 1:])

    return fp.models.normal(
        distances, sigma=lambda x, y: 0.3 + 0.05 * distances(x, y)
    )  # m


figure, axes = plt.subplots(2, 1, figsize=(9, 7), layout="constrained")
rmse = {}
for ax, (name, anchors) in zip(axes, layouts.items(), strict=True):
    problem = fp.Problem(
        floor, model=ranging(anchors), n=ROUNDS, target="all", names=("x (m)", "y (m)")
    )
    result = fp.solve(problem, tol=1e-3)
    rmse[name], (x, y) = result.rmse, result.mode
    rounded = np.floor(100 * result.rmse) / 100  # a lower bound is rounded down
    print(
        f"Anchors {name}: worst-case RMSE ≥ {rounded} m, "
        f"hardest at ({x:.1f}, {y:.1f}) m"
    )
    result.plot(ax)
    ax.plot(*anchors.T, "^", color="#D55E00", markersize=9, clip_on=False, zorder=5)
    ax.set_title(f"anchors {name}: RMSE ≥ {rounded} m")
print(f"The bound favours the anchors {min(rmse, key=rmse.get)}")
figure.savefig("indoor_positioning.png", dpi=150)
