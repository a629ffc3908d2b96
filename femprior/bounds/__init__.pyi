from .fisher_bounds import gill_levit as gill_levit
from .fisher_bounds import van_trees as van_trees
from .hypotheses import ziv_zakai as ziv_zakai
from .inequalities import weinstein as weinstein
from .inequalities import weiss_weinstein as weiss_weinstein
from .overlap import overlap as overlap
from .risk import bayes_risk as bayes_risk
from .risk import expected_cramer_rao as expected_cramer_rao
