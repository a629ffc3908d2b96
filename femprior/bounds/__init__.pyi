from .gill_levit_bound import gill_levit as gill_levit
from .gill_levit_bound import van_trees as van_trees
from .ziv_zakai_bound import ziv_zakai as ziv_zakai
from .weinstein_bound import weinstein as weinstein
from .weinstein_bound import weiss_weinstein as weiss_weinstein
from .overlap import overlap as overlap
from .exact_risk import bayes_risk as bayes_risk
from .exact_risk import expected_cramer_rao as expected_cramer_rao
