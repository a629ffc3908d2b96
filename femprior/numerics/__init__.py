"""Linear algebra and optimisation. This layer knows no meshes or finite elements."""
