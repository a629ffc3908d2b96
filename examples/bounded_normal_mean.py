"""One noisy reading of a voltage within ±r: every bound against the minimax risk.

A bound for any prior is a bound on the worst case too, since an average cannot pass a
maximum.
"""

import matplotlib.pyplot as plt
import numpy as np

import femprior as fp

NOISE = 1.0  # mV
COSINE = "cos(pi/2 * voltage/{r})^2"
BOUNDS = {
    "tighten": lambda problem, r: fp.tighten(problem),
    "solve": lambda problem, r: fp.solve(problem),
    "van Trees, cos² prior": lambda problem, r: fp.bounds.van_trees(
        problem, COSINE.format(r=r)
    ),
    "Weinstein given the data, uniform prior": lambda problem, r: fp.bounds.weinstein(
        problem, 1, given="data"
    ),
    "Gill-Levit, uniform prior": lambda problem, r: fp.bounds.gill_levit(problem, 1),
    "Weiss-Weinstein, uniform prior": lambda problem, r: fp.bounds.weiss_weinstein(
        problem, 1
    ),
    "Ziv-Zakai, uniform prior": lambda problem, r: fp.bounds.ziv_zakai(problem, 1),
}

radii = np.geomspace(0.25, 16, 13)  # mV
problems = [
    fp.Problem(fp.box(voltage=(-r, r)), model=fp.models.normal("voltage", NOISE))
    for r in radii
]
minimax = np.array([fp.minimax(problem).upper for problem in problems])

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4.6), layout="constrained")
left.semilogx(radii, minimax, color="black", linewidth=2.5, label="minimax risk")
for name, method in BOUNDS.items():
    bounds = np.array(
        [method(problem, r).bound for problem, r in zip(problems, radii, strict=True)]
    )
    style = ":" if name.startswith("van Trees") else "-"  # it coincides with solve
    left.semilogx(radii, bounds, style, label=name)
    right.semilogx(radii, bounds / minimax, style)
    print(f"{name}: at least {(bounds / minimax).min():.0%} of the minimax risk")

left.set(xlabel="r (mV)", ylabel="worst-case mean-square error (mV²)")
right.set(xlabel="r (mV)", ylabel="share of the minimax risk", ylim=(0, 1))
figure.legend(loc="outside lower center", ncols=4, frameon=False, fontsize="small")
figure.savefig("bounded_normal_mean.png", dpi=150)
