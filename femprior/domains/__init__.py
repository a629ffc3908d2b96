"""Parameter spaces: shapes, mesh files, and the simplex meshes that stand behind them."""

import lazy_loader

# The names stand in __init__.pyi and load on first use, and so do meshio and shapely.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
