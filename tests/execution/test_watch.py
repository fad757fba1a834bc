from types import SimpleNamespace

import pytest

import bnsp_dask as bnsp
from bnsp_dask.execution import watch
from bnsp_dask.execution.watch import Census, Seen


@pytest.fixture
def look(monkeypatch):
    """Lets two seconds pass, and shows a watch these workers."""
    now = [0.0]
    monkeypatch.setattr(watch, "time", SimpleNamespace(monotonic=lambda: now[0]))
    watching = watch.Watch()
    watching.patience, watching.prefix = "10s", "ours"

    def show(**workers):
        now[0] += 2
        watching.check(SimpleNamespace(run_on_scheduler=lambda _: Census(workers, 1)))

    return show


def running(seconds):
    return Seen("", False, 2, {"ours-1": seconds, "theirs": 100})


def test_a_task_that_takes_two_whole_lives_ends_the_run_and_one_begun_late_does_not(look):
    for name, seconds in (("a", 20), ("b", 3), ("c", 3), ("d", 20)):
        for _ in range(11):
            look(**{name: running(seconds)})
    with pytest.raises(bnsp.UnavailableError, match="outlasts its workers: 4 have ended"):
        look()


@pytest.mark.parametrize(
    ("workers", "message"),
    [({}, "No worker came in 10s"), ({"a": Seen("", True, 1, {})}, "paused for 10s")],
)
def test_no_worker_that_can_work_ends_the_run_in_time(workers, message, look):
    for _ in range(20):
        look(a=running(1)._replace(paused=True))
    for _ in range(5):
        look(**workers)
    with pytest.raises(bnsp.UnavailableError, match=message):
        look(**workers)
