"""One BLAS thread for each test process: with `pytest -n auto`, the processes already
fill the cores.
"""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
