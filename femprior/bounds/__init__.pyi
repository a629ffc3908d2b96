from .cramer_rao import expected_cramer_rao as expected_cramer_rao
from .exact_risk import bayes_risk as bayes_risk
from .gill_levit_bound import gill_levit as gill_levit
from .overlap_bound import overlap as overlap
from .van_trees_bound import van_trees as van_trees
from .weinstein_bound import weinstein as weinstein
from .weiss_weinstein_bound import weiss_weinstein as weiss_weinstein
from .ziv_zakai_bound import ziv_zakai as ziv_zakai
