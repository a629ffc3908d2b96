"""The picture of a result."""

from matplotlib.axes import Axes

from femprior.distributions import Curve, Distribution, PointMasses
from femprior.plotting.curve import draw_curve
from femprior.plotting.line import draw_line
from femprior.plotting.maps import draw_map
from femprior.plotting.masses import draw_masses
from femprior.plotting.scene import Scene


def draw(prior: Distribution, scene: Scene, ax: Axes | None) -> Axes:
    """The picture that suits this prior. Returns its first panel."""
    if isinstance(prior, Curve):
        return draw_curve(prior, scene, ax)
    if isinstance(prior, PointMasses):
        first = draw_masses(prior, scene, ax)
    elif prior.outline.dimension == 1:
        return draw_line(prior, scene, ax)
    else:
        first = draw_map(prior, scene, ax)
    # Panels of fixed aspect need one more pass of the layout, or their labels are cut.
    figure = first.get_figure(root=True)
    if ax is None and figure and (engine := figure.get_layout_engine()):
        engine.execute(figure)
    return first
