"""Finite elements of any order on simplices. This layer knows no statistics."""
