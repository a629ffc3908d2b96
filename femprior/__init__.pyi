from .errors import ConvergenceWarning as ConvergenceWarning
from .errors import InputError as InputError
from .result import Result as Result

__version__: str
