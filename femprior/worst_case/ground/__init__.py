"""The ground state of the D-operator on a mesh of Θ."""
