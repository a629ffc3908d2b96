from .boxes import box as box
from .boxes import circle as circle
from .boxes import interval as interval
from .convert import as_domain as as_domain
from .domain import Domain as Domain
from .polygons import polygon as polygon
from .reader.read import read_mesh as read_mesh
from .sphere import ball as ball
