"""Independent calculations of the known values, with NumPy and SciPy alone.

`python benchmarks/validate.py --references` compares them with `known.py`.
"""
