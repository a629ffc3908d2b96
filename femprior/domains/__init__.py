"""Parameter spaces Θ, and the simplex meshes that stand behind them.

Shapes
    `domain` (the base class), `boxes` (with circles and products), `sphere`,
    `polygons`, `meshed` (any union of cells) and `reader` (mesh files).
Meshes
    `mesh` (start here), `simplex`, `topology`, `refine`, `extrude`, `freudenthal`, and
    for curved cells `curved` and `polynomial`.
Geometric queries
    `locate` and `grid` find the cell of a point, and `nearest` its foot on the
    boundary. `region` and `facets` find how far the curves of `paths` stay in Θ.
    `sampling` spreads points evenly.

In the shapes of arrays, p is the number of parameters and m the number of points.
"""

import lazy_loader

# The names stand in __init__.pyi and load on first use, and so do meshio and shapely.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
