"""Pictures. Matplotlib loads slowly, so import them only when one is wanted.

Pictures
    Of a result, which comes as a `scene`: `density`, `curve` and `masses`. Of others:
    `error_map`, `sweep` and `compare`.
Their parts
    `line` draws over one coordinate and `maps` over two, on the axes of `canvas`.
    `geometry` and `peaks` find what to show, and do not import Matplotlib.
"""
