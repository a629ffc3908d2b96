"""What femprior raises and warns."""


class InputError(ValueError):
    """The input is at fault. The message gives the fault, the place and the remedy."""


class ConvergenceWarning(UserWarning):
    """A result missed `tol`. It is still a valid bound, only a weaker one."""
