"""Lower bounds on the Bayes risk of a given prior.

Each bound has a file of its own. Its name ends in `_bound`, since a module with the
name of a function would hide that function here. The folders hold what they share.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
