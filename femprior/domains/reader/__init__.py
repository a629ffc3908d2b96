"""From a mesh as users bring it to a checked simplex mesh. Start at `read`.

Parsing
    `files` runs the readers of `private_meshio`. `repairs` mends or refuses what they
    would misread, with the help of `gmsh`, `abaqus` and `nastran`.
    `contents` and `groups` put what it returns into one form.
Cleaning
    `nodes` scales and merges the nodes, `split` cuts the `cells` into simplices,
    `interpolation` curves them, and `checks` refuses what is not a domain.
Tables
    `data` turns point and cell data into functions of θ.

A *node* is a point of the file. A *corner* is a node at a vertex of its cell.
"""
