"""The legend of sweeps."""

from matplotlib.figure import Figure

import femprior as fp


def test_a_label_may_start_with_an_underscore():
    sweep = fp.sweep(fp.Problem(fp.interval(0, 1), fisher=1), [1])
    ax = Figure().subplots()
    ax.plot([1], [1])
    ax.plot([1], [1], label="mine")
    sweep.plot(ax, label="_a")
    sweep.plot(ax, label="b")
    assert [text.get_text() for text in ax.get_legend().texts] == ["mine", "_a", "b"]
