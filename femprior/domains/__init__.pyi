from .convert import as_domain as as_domain
from .domain import Domain as Domain
from .domain import box as box
from .domain import interval as interval
from .polygons import polygon as polygon
from .reader.read import read_mesh as read_mesh
from .sphere import ball as ball
