"""What femprior raises and warns."""


class InputError(ValueError):
    """The input is at fault. The message gives the fault, the place and the remedy.

    It is a `ValueError`.

    Examples
    --------
    >>> import femprior as fp
    >>> try:
    ...     fp.Problem(fp.interval(0, 1))
    ... except fp.InputError as error:
    ...     print(error)
    Neither fisher nor model is given. Give exactly one of them.
    """


class ConvergenceWarning(UserWarning):
    """A result missed `tol`. It is still a valid bound, only a weaker one.

    Examples
    --------
    To stop at such a result, turn the warning into an error:

    >>> import warnings
    >>> import femprior as fp
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", fp.ConvergenceWarning)
    ...     result = fp.solve(fp.Problem(fp.interval(0, 1), fisher=1))
    >>> result.converged
    True
    """
