from . import bounds as bounds
from . import models as models
from .bounds.verification import verify as verify
from .domains import Domain as Domain
from .domains import ball as ball
from .domains import box as box
from .domains import circle as circle
from .domains import interval as interval
from .domains import polygon as polygon
from .domains import read_mesh as read_mesh
from .errors import ConvergenceWarning as ConvergenceWarning
from .errors import InputError as InputError
from .fields import pointwise as pointwise
from .problem import Problem as Problem
from .result import Answer as Answer
from .result import Result as Result
from .result import load as load
from .studies.compare import compare as compare
from .studies.sample_size import sample_size as sample_size
from .studies.sweep import sweep as sweep
from .studies.sweep_table import Sweep as Sweep
from .worst_case.assemble import assemble as assemble
from .worst_case.minimax.method import minimax as minimax
from .worst_case.solve import solve as solve
from .worst_case.tighten.method import tighten as tighten

__version__: str
