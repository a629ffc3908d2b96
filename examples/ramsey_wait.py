"""How long should a Ramsey experiment wait?

A longer wait makes the fringe steeper, until dephasing washes it out. The Fisher
information is therefore largest at a wait of T2. But by then the fringe has wrapped
around, and two detunings give the same data. Only `minimax` sees that.
"""

import numpy as np

import femprior as fp

T2 = 10.0  # µs
DETUNINGS = fp.box(detuning=(0, 110))  # kHz
SHOTS = 100  # in each quadrature


def experiment(wait):
    """Finding the detuning from both quadratures, after a wait in µs."""
    contrast = np.exp(-wait / T2)
    phase = f"2 * pi * detuning * {wait / 1000}"
    fringes = f"[1 + {contrast} * cos({phase}), 1 + {contrast} * sin({phase})] / 2"
    return fp.Problem(DETUNINGS, model=fp.models.bernoulli(fringes), n=SHOTS)


methods = {"Fisher information alone": fp.solve, "limit (minimax)": fp.minimax}
sweep = fp.sweep(experiment, range(2, 13), method=methods, tol=1e-2)
print(sweep)
for name in methods:
    print(f"{name}: wait {sweep.values[sweep[name].rmse.argmin()]} µs")

ax = sweep.plot()
ax.set(xlabel="wait (µs)", ylabel="worst-case RMSE (kHz)")
ax.figure.savefig("ramsey_wait.png", dpi=150)
