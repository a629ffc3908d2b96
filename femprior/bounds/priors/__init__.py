"""A user's prior: its forms, its mesh, its support, and integrals over it."""
