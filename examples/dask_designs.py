"""A sweep on a Dask cluster: how many pixels does a camera need to place a spot?

Small pixels resolve the spot, but each adds its own dark counts. This needs the extra
`femprior[dask]`. For several machines, give `Client` the address of their scheduler.
"""

import numpy as np
from distributed import Client, LocalCluster
from scipy import special

import femprior as fp

PHOTONS = 200
DARK_COUNTS = 2  # in each pixel


def camera(pixels):
    """Finding a spot on a line of pixels. Lengths are in widths of the spot."""
    edges = np.linspace(-8, 8, pixels + 1)[:, None]

    def counts(position):
        return PHOTONS * np.diff(special.ndtr(edges - position), axis=0) + DARK_COUNTS

    return fp.Problem(fp.box(position=(-4, 4)), model=fp.models.poisson(counts))


if __name__ == "__main__":
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as client:
        pixels = [4, 6, 8, 12, 16, 24, 32, 64, 128, 256]
        sweep = fp.sweep(camera, pixels, executor=client.get_executor())
    print(sweep)
    print(f"The bound is lowest with {sweep.values[sweep.rmse.argmin()]} pixels.")
    sweep.plot().figure.savefig("dask_designs.png", dpi=150)
