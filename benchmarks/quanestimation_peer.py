"""QuanEstimation's plain-Python bounds, loaded without starting Julia.

Install with `pip install --no-deps quanestimation` and `pip install sympy`.
"""

import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

MODULES = {
    "QFIM": "AsymptoticBound.CramerRao",
    "OBB": "BayesianBound.BayesCramerRao",
    "QVTB": "BayesianBound.BayesCramerRao",
    "QZZB": "BayesianBound.ZivZakai",
}


def load(name: str):
    """The function of that name.

    The packages above it start Julia when imported, so they are left empty.
    """
    if "quanestimation" not in sys.modules:
        root = Path(find_spec("quanestimation").origin).parent
        sys.modules["juliacall"] = ModuleType("juliacall")
        for folder in (
            "",
            "base",
            "base/Common",
            "base/AsymptoticBound",
            "base/BayesianBound",
        ):
            package = ModuleType(".".join(["quanestimation", *Path(folder).parts]))
            package.__path__ = [str(root / folder)]
            sys.modules[package.__name__] = package
    return getattr(import_module(f"quanestimation.base.{MODULES[name]}"), name)
