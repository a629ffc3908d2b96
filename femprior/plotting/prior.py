"""The picture of a result."""

from matplotlib.axes import Axes

from femprior.distributions import Curve, Distribution, PointMasses
from femprior.plotting.curve import draw_curve
from femprior.plotting.density import draw_line, draw_map
from femprior.plotting.masses import draw_masses
from femprior.plotting.scene import Scene


def draw(prior: Distribution, scene: Scene, ax: Axes | None) -> Axes:
    """The picture that suits this prior. Returns its first panel."""
    if isinstance(prior, Curve):
        return draw_curve(prior, scene, ax)
    if isinstance(prior, PointMasses):
        return draw_masses(prior, scene, ax)
    return (draw_line if len(scene.names) == 1 else draw_map)(prior, scene, ax)
