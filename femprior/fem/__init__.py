"""Finite elements of any order on simplices. This layer knows no statistics.

In array shapes, p is the dimension, b the number of basis functions on a cell, q the
number of points in a cell, and c the number of cells in a batch.

=====================  ================================================================
spaces and functions   element, space, function, cellwise, projection, flux
integrals              samples, pieces, assembly, form
linear systems         factor, sampled_operator
the lowest eigenpair   ground (start here), eigen, multilevel
adaptivity             adapt (start here), estimate, hp, corners, breaks,
                       boundary_layers
the first mesh         wells, potential
maxima on cells        maximise, cell_points
=====================  ================================================================
"""
