"""The error that no estimator can beat, and the prior that proves it."""

import lazy_loader

__version__ = "0.3.0"

# The public names stand in __init__.pyi. They load on first use, so that
# `femprior --help` is quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
