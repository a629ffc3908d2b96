"""Many designs and a sweep on a Dask cluster: how long should a Ramsey experiment wait?

Needs the extra `femprior[dask]`. For several machines, give `Client` the address of
their scheduler.
"""

import matplotlib.pyplot as plt
import numpy as np
from distributed import Client, LocalCluster

import femprior as fp

T2, DURATION = 2e-3, 10.0  # s, the time of dephasing and of the whole experiment


def design(wait):
    """Finding a detuning in Hz from as many shots as fit, each with this wait."""
    fringe = fp.models.bernoulli(
        lambda detuning: (
            (1 + np.exp(-wait / T2) * np.sin(2 * np.pi * detuning * wait)) / 2
        )
    )
    return fp.Problem(fp.box(detuning=(-100, 100)), model=fringe, n=DURATION / wait)


if __name__ == "__main__":
    waits = np.geomspace(0.1e-3, 5e-3, 24)
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as client:
        results = client.gather(client.map(fp.solve, [design(wait) for wait in waits]))
        best = waits[np.argmin([result.bound for result in results])]
        sweep = fp.sweep(
            design(best), np.geomspace(1, 1e6, 25), executor=client.get_executor()
        )
    print(f"The bound is lowest at a wait of {1e3 * best:.2f} ms")

    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
    left.semilogx(1e3 * waits, [result.rmse for result in results], "o-")
    left.set(xlabel="wait (ms)", ylabel=f"worst-case RMSE after {DURATION:g} s (Hz)")
    sweep.plot(right).set(
        xlabel=f"shots with a wait of {1e3 * best:.2f} ms",
        ylabel="worst-case MSE (Hz²)",
    )
    figure.savefig("dask_designs.png", dpi=150)
