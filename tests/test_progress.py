"""The best bound so far, for a run that is interrupted."""

from femprior.progress import report_bound, watching


def test_only_the_highest_bound_of_the_watched_problem_is_kept():
    problem = object()
    with watching(problem) as best:
        for bound in (1.0, 3.0, float("nan"), 2.0):
            report_bound(problem, bound)
        report_bound(object(), 9.0)
    report_bound(problem, 9.0)
    assert best.bound == 3.0
