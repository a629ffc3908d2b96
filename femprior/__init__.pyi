from .errors import ConvergenceWarning as ConvergenceWarning
from .errors import InputError as InputError

__version__: str
