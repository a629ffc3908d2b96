"""The ground state of the D-operator on a mesh of Θ. Read the files in this order.

eigenproblem    The method on one mesh: assemble, find the lowest eigenpair, certify.
hamiltonian     The operator's coefficients, from the problem.
kernel          The fast assembly of `femprior/weak_form.py`.
indicators      The a posteriori error estimate of each cell.
step            One step of the adaptive loop: solve, estimate and, if need be, certify.
competing_wells Whether another well could be the lowest.
adaptive        The first mesh, and the adaptive loop.
outcome         The last step, as a `Result`.
multiplier      The best prior where N varies.
continuation    A run of neighbouring n.
spectrum        Higher eigenvalues, for `assemble`.
"""
