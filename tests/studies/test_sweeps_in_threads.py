"""Work in one thread changes nothing for the others, then or later."""

import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

import femprior as fp

PATIENCE = 20  # seconds


def test_sweeps_that_overlap_mute_no_other_thread_and_leave_the_filters():
    problem = fp.Problem(fp.interval(0, 1), fisher=1)
    result = fp.solve(problem)
    sweep = fp.sweep

    def start(pool):
        entered = Event()
        released = Event()

        def method(problem):
            entered.set()
            released.wait(PATIENCE)
            warnings.warn("inside", fp.ConvergenceWarning, stacklevel=1)
            return result

        future = pool.submit(sweep, problem, [1], method=method)
        assert entered.wait(PATIENCE)
        return released, future

    warnings.simplefilter("error", fp.ConvergenceWarning)
    before = list(warnings.filters)
    with ThreadPoolExecutor(2) as pool:
        running = [start(pool), start(pool)]
        with pytest.raises(fp.ConvergenceWarning):
            warnings.warn("outside", fp.ConvergenceWarning, stacklevel=1)
        for released, future in running:  # the first to start ends first
            released.set()
            future.result()
    assert warnings.filters == before


@pytest.mark.parametrize("suffix", [".vtu", ".vtk", ".msh", ".xdmf"])
def test_saving_and_reading_never_take_the_streams(suffix, tmp_path, capfd):
    result = fp.solve(fp.Problem(fp.interval(0, 2), fisher=1))
    streams = set()

    def watch(frame, event, argument):
        streams.add((sys.stdout, sys.stderr))

    sys.setprofile(watch)
    try:
        result.save(tmp_path / f"a{suffix}")
        domain = fp.read_mesh(tmp_path / f"a{suffix}")
    finally:
        sys.setprofile(None)
    assert domain.measure == pytest.approx(2)
    assert streams == {(sys.stdout, sys.stderr)}
    assert capfd.readouterr() == ("", "")
