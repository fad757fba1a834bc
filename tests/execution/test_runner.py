import functools
import logging
import subprocess
import sys
import time

import psutil
import pytest
import xarray as xr
from distributed import Client
from threadpoolctl import threadpool_info, threadpool_limits

import bnsp_dask as bnsp
from bnsp_dask.execution.runner import Runner, Stage
from bnsp_dask.network.tasks import NetworkTasks
from bnsp_dask.storage.beginning import identify
from bnsp_dask.storage.location import Location
from tests.cohorts import begin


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
        assert runner._client.scheduler.address.startswith("tls://127.0.0.1:")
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
    with pytest.raises(bnsp.BnspError, match=r"needs about 587.50 MiB .* has 512.00 MiB"):
        bnsp.fit_network(connectome_cohort, "score", tmp_path / "r")
    assert not (tmp_path / "r").exists()


def stay_alone(folder, number):
    (folder / "inside").mkdir()
    time.sleep(0.02)
    (folder / "inside").rmdir()


def test_fewer_tasks_run_at_once_where_memory_is_short(tmp_path, monkeypatch):
    monkeypatch.setattr("distributed.system.MEMORY_LIMIT", 2**30)
    monkeypatch.setattr("bnsp_dask.execution.runner._RETRIES", 0)
    with Runner(2) as runner:
        plan = identify("network result", "", {})
        draft = runner.begin(Location.of(tmp_path / "s"), plan, False, task_bytes=2**29)
        runner.run(draft, Stage("Taking turns", 6, functools.partial(stay_alone, tmp_path)))
    assert bnsp.info(tmp_path / "s")["Taking turns"] == "6 of 6 tasks"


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
        f"import bnsp_dask as b\nb.fit_voxelwise({str(image_cohort)!r}, 'age', 'm.zarr')"
    )
    ran = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "", "")
    assert bnsp.open_store(tmp_path / "m.zarr").sizes["term"] == 1
