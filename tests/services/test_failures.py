import contextlib
import functools
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import xarray as xr

import bnsp_dask as bnsp
from tests.projects import assert_identical, bnsp_process, finish, latest, wait_until

pytestmark = pytest.mark.service

# In ingest, mid-chain or mid-map, and at each step of finalising.
DEATHS = {
    "network": [
        r"done/Writing subjects/1",
        r"checkpoints/1-3",
        r"done/Sampling/17",
        r"set \S+result.zarr/zarr.json",
        r"delete \S+result.zarr/work$",
    ],
    "voxelwise": [
        r"value/c\.1\.0",
        r"pip/c\.0\.2",
        r"qvalue/c\.0\.0",
        r"set \S+result.zarr/zarr.json",
        r"exporting/terms.tsv",
    ],
}


def count_unfinished_stores(out):
    """None of them may open."""
    stores = [store for store in out.rglob("*.zarr") if not (store / "zarr.json").exists()]
    for store in stores:
        with pytest.raises(FileNotFoundError):
            xr.open_zarr(store)
        with pytest.raises(bnsp.BnspError, match="unfinished"):
            bnsp.open_store(store)
    return len(stores)


@pytest.mark.parametrize("name", DEATHS)
def test_a_driver_killed_at_any_point_resumes_and_redoes_nothing(name, project, expected, tmp_path):
    finished, unfinished = [], 0
    for death in [*DEATHS[name], "never$"]:
        command = [sys.executable, Path(__file__).with_name("doomed.py"), death]
        command += ["run", project / f"{name}.toml", "--out", tmp_path]
        ran = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert ran.returncode == (0 if death == "never$" else -signal.SIGKILL), (death, ran.stderr)
        finished += [line for line in ran.stdout.splitlines() if line.startswith("finished")]
        unfinished += count_unfinished_stores(tmp_path)
    assert unfinished == 4
    assert len(finished) == len(set(finished)) > 12
    for step, store in expected[name].items():
        assert_identical(latest(tmp_path, step), store)


def test_a_write_that_the_disk_refuses_is_explained_and_the_run_resumes(
    project, expected, tmp_path
):
    """A limit on file size fails a write halfway, as a full disk does, and needs no privilege."""
    arguments = ("run", project / "voxelwise.toml", "--out", tmp_path)
    limit = functools.partial(resource.setrlimit, resource.RLIMIT_FSIZE, (2**20, 2**20))
    status, printed = finish(bnsp_process(*arguments, preexec_fn=limit))
    assert status == 75
    assert "cannot be written: File too large" in printed
    assert count_unfinished_stores(tmp_path) == 1
    status, printed = finish(bnsp_process(*arguments))
    assert (status, "Resuming" in printed) == (0, True)
    assert_identical(latest(tmp_path), expected["voxelwise"]["result"])


def test_two_runs_at_once_leave_one_right_result(project, expected, tmp_path):
    arguments = ("run", project / "voxelwise.toml", "--out", tmp_path)
    first = bnsp_process(*arguments)
    wait_until(lambda: any(tmp_path.glob("cohorts/*")))
    first.send_signal(signal.SIGSTOP)  # so that it cannot end before the second has looked
    try:
        assert finish(bnsp_process(*arguments))[0] == 75
    finally:
        first.send_signal(signal.SIGCONT)
    assert finish(first)[0] == 0
    assert_identical(latest(tmp_path), expected["voxelwise"]["result"])


def test_every_socket_of_a_default_run_is_on_loopback_and_sigterm_ends_it(project, tmp_path):
    run, addresses = bnsp_process("run", project / "network.toml", "--out", tmp_path), set()

    def is_sampling():
        driver = psutil.Process(run.pid)
        for process in (driver, *driver.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                for connection in process.net_connections("inet"):
                    addresses.update(end.ip for end in (connection.laddr, connection.raddr) if end)
        return any(tmp_path.rglob("checkpoints"))

    wait_until(is_sampling)
    os.kill(run.pid, signal.SIGTERM)
    assert addresses == {"127.0.0.1"}
    assert finish(run)[0] == 130
    assert not list(tmp_path.rglob(".leases/*"))


@pytest.mark.parametrize("workers", [2, 6])
def test_sigterm_does_not_wait_for_a_kernel(workers, connectome_cohort, tmp_path):
    """Each fold is one task, which here would run for hours."""
    options = "--response", "score", "--methods", "bnsp", "--warmup", 10**7, "--workers", workers
    run = bnsp_process("validate", connectome_cohort, *options, "--out", tmp_path / "cv")
    wait_until((tmp_path / "cv" / "work" / "stages").exists)
    driver = psutil.Process(run.pid)
    spent = driver.cpu_times().user
    wait_until(lambda: driver.cpu_times().user > spent + 4)
    others = driver.children(recursive=True)
    run.terminate()
    assert finish(run)[0] == 130
    assert not psutil.wait_procs(others, 30)[1]
    assert not list(tmp_path.rglob(".leases/*"))
