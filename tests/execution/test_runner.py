import contextlib
import functools
import logging
import os
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import xarray as xr
from distributed import Client
from threadpoolctl import threadpool_info, threadpool_limits

import bnsp_dask as bnsp
from bnsp_dask.execution import blas
from bnsp_dask.execution.runner import Runner, Stage
from bnsp_dask.network.tasks import NetworkTasks
from bnsp_dask.storage.beginning import identify
from bnsp_dask.storage.location import Location
from tests.cohorts import begin
from tests.projects import wait_until


@pytest.fixture
def draft(tmp_path):
    return begin(Location.of(tmp_path / "store"), "network result", "", {})


def note(log, number):
    if (log.parent / f"fail-{number}").exists():
        raise bnsp.BnspError(f"task {number} failed")
    with log.open("a") as lines:
        print(number, file=lines)


def test_a_stage_resumes_and_grows_and_keeps_each_sequence_in_order(draft, tmp_path):
    log = tmp_path / "log"
    task = functools.partial(note, log)
    (tmp_path / "fail-5").touch()
    with pytest.raises(bnsp.BnspError, match="task 5 failed"), Runner(2) as runner:
        runner.run(draft, Stage("Counting", 8, task, sequences=2))
    assert "of 8 tasks" in bnsp.info(tmp_path / "store")["Counting"]
    (tmp_path / "fail-5").unlink()
    with Runner(2) as runner:
        for count in (8, 12):
            runner.run(draft, Stage("Counting", count, task, sequences=2))
    order = list(map(int, log.read_text().split()))
    for sequence in range(2):
        assert [n for n in order if n % 2 == sequence] == list(range(sequence, 12, 2))


def test_an_interrupted_chain_ends_as_an_uninterrupted_one(
    connectome_cohort, network_result, tmp_path, monkeypatch
):
    sample, out = NetworkTasks.sample, tmp_path / "r.zarr"

    @functools.wraps(sample)
    def fail_after_writing(job, number):
        sample(job, number)
        if number == 17:
            raise bnsp.BnspError("interrupted")

    with monkeypatch.context() as patch:
        patch.setattr(NetworkTasks, "sample", fail_after_writing)
        with pytest.raises(bnsp.BnspError, match="interrupted"):
            bnsp.fit_network(connectome_cohort, "score", out, adjust="age,site")
    for group in (None, "posterior"):
        with pytest.raises(FileNotFoundError):
            xr.open_zarr(out, group=group, consolidated=False)
    with pytest.raises(bnsp.BnspError, match="unfinished"):
        bnsp.open_store(out)
    resumed = bnsp.fit_network(connectome_cohort, "score", out, adjust="age,site")
    xr.testing.assert_identical(resumed, bnsp.open_store(network_result))


def test_a_local_cluster_listens_on_loopback_only_and_takes_only_its_own_client():
    with Runner(2) as runner:
        assert dict(runner.map("Negating", abs, [-1, -2], in_process=False)) == {0: 1, 1: 2}
        sockets = psutil.Process().net_connections("inet")
        assert runner._dispatcher.client.scheduler.address.startswith("tls://127.0.0.1:")
    assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}


def test_a_local_cluster_leaves_the_callers_log_alone(caplog):
    with Runner(1) as runner:
        dict(runner.map("Negating", abs, [-1], in_process=False))
        logging.getLogger("bnsp_dask").warning("still heard")
    assert "still heard" in caplog.text


def test_a_fit_that_cannot_fit_in_memory_is_refused_with_the_estimate(
    connectome_cohort, tmp_path, monkeypatch
):
    monkeypatch.setattr("distributed.system.MEMORY_LIMIT", 2**29)
    with pytest.raises(
        bnsp.BnspError, match=r"needs about 537.50 MiB .* has 512.00 MiB, .* 409.60 MiB"
    ):
        bnsp.fit_network(connectome_cohort, "score", tmp_path / "r")
    assert not (tmp_path / "r").exists()


def stay_alone(folder, number):
    (folder / "inside").mkdir()
    time.sleep(0.02)
    (folder / "inside").rmdir()


def test_fewer_tasks_run_at_once_where_memory_is_short(tmp_path, monkeypatch):
    monkeypatch.setattr("distributed.system.MEMORY_LIMIT", 2**30)
    monkeypatch.setattr("bnsp_dask.execution.dispatch._RETRIES", 0)
    with Runner(2) as runner:
        plan = identify("network result", "", {})
        draft = runner.begin(Location.of(tmp_path / "s"), plan, False, task_bytes=2**28)
        runner.run(draft, Stage("Taking turns", 6, functools.partial(stay_alone, tmp_path)))
        together = functools.partial(meet, tmp_path, 2)
        runner.run(draft, Stage("Meeting", 2, together, task_bytes=2**20))
    assert bnsp.info(tmp_path / "s")["Taking turns"] == "6 of 6 tasks"


def meet(folder, count, number):
    """Return only once so many tasks are running together."""
    (folder / f"here-{number}").touch()
    wait_until(lambda: len(list(folder.glob("here-*"))) >= count, 60)
    return os.getpid()


@pytest.mark.slow
def test_a_small_first_worker_does_not_cap_those_who_come_later(tmp_path):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 3}
    with Client(n_workers=1, memory_limit="1GB", **options) as client, Runner() as runner:
        client.cluster.new_spec["options"]["memory_limit"] = "4GB"
        with ThreadPoolExecutor(1) as later:
            later.submit(
                lambda: wait_until((tmp_path / "here-0").exists) or client.cluster.scale(2)
            )
            with client.as_current():
                task = functools.partial(meet, tmp_path, 4)
                pids = Counter(dict(runner.map("Meeting", task, range(12), False, 2**28)).values())
    assert len(pids) == 2


@pytest.mark.slow
def test_many_cores_get_processes_which_end_with_the_run(tmp_path):
    with Runner(10) as runner:
        task = functools.partial(meet, tmp_path, 10)
        pids = set(dict(runner.map("Meeting", task, range(30), in_process=False)).values())
        others = [psutil.Process(pid) for pid in pids - {os.getpid()}]
        assert {x.laddr.ip for each in others for x in each.net_connections()} == {"127.0.0.1"}
    assert (len(others), any(each.is_running() for each in others)) == (2, False)


def lose_the_disk(number):
    raise bnsp.UnavailableError("the disk is gone")


def test_runs_go_side_by_side_and_a_mistake_spares_the_rest_as_a_lost_disk_does_not(tmp_path):
    def run(name, task, count):
        draft = begin(Location.of(tmp_path / name), "network result", "", {})
        return functools.partial(runner.run, draft, Stage("Working", count, task, sequences=1))

    with Runner(2) as runner:
        calls = {x: run(x, lambda _, x=x: meet(tmp_path, 2, x), 1) for x in "ab"}
        runner.side_by_side("Both", calls)
        (tmp_path / "fail-0").touch()
        calls = {"c": run("c", functools.partial(note, tmp_path / "log"), 1)}
        with pytest.raises(bnsp.BnspError, match="task 0 failed"):
            runner.side_by_side("Both", calls | {"e": run("e", abs, 20)})
        assert bnsp.info(tmp_path / "e")["Working"] == "20 of 20 tasks"
        with pytest.raises(bnsp.UnavailableError, match="the disk is gone"):
            runner.side_by_side(
                "Both", {"f": run("f", lose_the_disk, 1), "d": run("d", abs, 100_000)}
            )
    assert not bnsp.info(tmp_path / "d")["Working"].startswith("100000")


def test_blas_is_limited_in_each_thread_where_the_limit_is_the_threads_own(monkeypatch):
    state = threading.local()

    @contextlib.contextmanager
    def limit(**_):
        before, state.threads = getattr(state, "threads", 8), 1
        yield
        state.threads = before

    def within():
        with blas.single_threaded_blas():
            inside = state.threads
        return inside, state.threads

    monkeypatch.setattr(blas._controller, "limit", limit)
    with ThreadPoolExecutor(1) as threads:
        assert threads.submit(within).result() == (1, 8)


def test_losing_the_workers_after_a_task_has_ended_does_not_hang(monkeypatch):
    with Runner(1) as runner:
        client, gather = runner._dispatcher.client, runner._dispatcher._gather
        runner._dispatcher._watch.patience = "1s"

        def too_late(done):
            client.sync(client.cluster.workers[0].close)
            return gather(done)

        monkeypatch.setattr(runner._dispatcher, "_gather", too_late)
        with pytest.raises(bnsp.UnavailableError, match="No worker came"):
            dict(runner.map("Negating", abs, [-1], in_process=False))


def blas_threads(_=None):
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_tasks_get_one_blas_thread_and_the_caller_gets_theirs_back(own_blas):
    with threadpool_limits(2):
        with Runner(2) as runner:
            assert dict(runner.map("Asking", blas_threads, [0], in_process=False)) == {0: {1}}
        assert blas_threads() == {2}


@pytest.mark.slow
def test_the_callers_worker_processes_give_the_same_results(
    image_cohort, voxelwise_result, connectome_cohort, network_result, tmp_path
):
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=2, threads_per_worker=1, **loopback) as client, client.as_current():
        maps = bnsp.fit_voxelwise(image_cohort, "age,site,snp*", tmp_path / "m", method="informed")
        assert any(client.run(lambda: "bnsp_dask.voxelwise.tasks" in sys.modules).values())
        network = bnsp.fit_network(
            connectome_cohort,
            "score",
            tmp_path / "n",
            adjust="age,site",
            scheduler=client.scheduler.address,
        )
    xr.testing.assert_identical(maps, bnsp.open_store(voxelwise_result))
    xr.testing.assert_identical(network, bnsp.open_store(network_result))


@pytest.mark.slow
def test_a_script_needs_no_main_guard_and_prints_nothing(image_cohort, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        f"import bnsp_dask as b\nb.fit_voxelwise({str(image_cohort)!r}, 'age', 'm.zarr', workers=9)"
    )
    ran = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "", "")
    assert bnsp.open_store(tmp_path / "m.zarr").sizes["term"] == 1
