"""The same bound in two parametrisations: a fluorescence decay's lifetime and rate.

The two priors look different, since they are densities of different variables. The
bound is the same, and so is the invariant prior, the density per unit of Fisher length.
"""

import matplotlib.pyplot as plt
import numpy as np

import femprior as fp

PHOTONS = 200  # each arrives after an exponentially distributed delay

by_lifetime = fp.Problem(
    fp.box(lifetime=(1, 5)), "1/lifetime^2", n=PHOTONS, metric="fisher"
)  # ns
by_rate = fp.Problem(
    fp.box(rate=(1 / 5, 1)), "1/rate^2", n=PHOTONS, target="1/rate", metric="fisher"
)  # 1/ns
first, second = fp.solve(by_lifetime, tol=1e-8), fp.solve(by_rate, tol=1e-8)
print(
    f"RMSE bound of the lifetime: {first.rmse:.7f} ns, "
    f"or by way of the rate {second.rmse:.7f} ns"
)

lifetime = np.linspace(1, 5, 400)
figure, axes = plt.subplots(1, 3, figsize=(10, 3.4), layout="constrained")
axes[0].plot(lifetime, first.prior(lifetime))
axes[0].set(xlabel="lifetime (ns)", ylabel="prior (1/ns)")
axes[1].plot(1 / lifetime, second.prior(1 / lifetime), color="C1")
axes[1].set(xlabel="rate (1/ns)", ylabel="prior (ns)")
axes[2].plot(lifetime, first.invariant_prior(lifetime), label="by lifetime")
axes[2].plot(lifetime, second.invariant_prior(1 / lifetime), "--", label="by rate")
axes[2].set(xlabel="lifetime (ns)", ylabel="invariant prior")
axes[2].legend(frameon=False)
figure.savefig("two_parametrisations.png", dpi=150)
