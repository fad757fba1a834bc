import json
import os
import shutil
import sys

import pytest
from distributed import Client

import bnsp_dask as bnsp
from tests.cohorts import snapshot
from tests.projects import (
    CHECKOUT,
    PIPELINES,
    assert_identical,
    bnsp_process,
    finish,
    latest,
    wait_until,
)

pytestmark = pytest.mark.service

DASK = (sys.executable, "-m", "dask")
LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


class Cluster:
    def __init__(self, spawn, folder):
        self.spawn, self.folder, self.workers, file = spawn, folder, [], folder / "scheduler.json"
        self.scheduler = spawn(*DASK, "scheduler", *LOOPBACK, "--port", 0, "--scheduler-file", file)
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def add_workers(self, count, **environment):
        options = ("--no-nanny", "--nthreads", 1, *LOOPBACK)
        for _ in range(count):
            command, env = (*DASK, "worker", self.address, *options), os.environ | environment
            self.workers.append(self.spawn(*command, env=env, cwd=self.folder))
        with Client(self.address, set_as_default=False) as client:
            client.wait_for_workers(sum(each.poll() is None for each in self.workers), timeout=120)


@pytest.fixture
def cluster(spawn, tmp_path):
    return Cluster(spawn, tmp_path)


def test_both_analyses_survive_a_killed_worker(cluster, project, expected, tmp_path):
    cluster.add_workers(1)
    for name, stage in zip(PIPELINES, ("Learning the prior", "Sampling"), strict=True):
        cluster.add_workers(1)
        out = tmp_path / name
        run = bnsp_process(
            "run", project / f"{name}.toml", "--out", out, "--scheduler", cluster.address
        )
        wait_until(lambda out=out, stage=stage: any(out.glob(f"result/*/*/work/done/{stage}/*")))
        cluster.workers[-1].kill()
        assert finish(run)[0] == 0
        assert_identical(latest(out), expected[name]["result"])


def test_a_lost_scheduler_is_explained(cluster, project, tmp_path):
    cluster.add_workers(1)
    out = tmp_path / "out"
    run = bnsp_process(
        "run", project / "network.toml", "--out", out, "--scheduler", cluster.address
    )
    wait_until(lambda: any(out.glob("result/*/*/work/checkpoints")))
    cluster.scheduler.kill()
    status, printed = finish(run)
    assert (status, "scheduler was lost" in printed) == (75, True), printed


def test_unfit_workers_are_named_before_the_old_result_is_touched(
    cluster, image_cohort, voxelwise_result, tmp_path
):
    def refused(out, message):
        with pytest.raises(bnsp.BnspError, match=rf"tcp://127.0.0.1:\d+.*{message}"):
            bnsp.fit_voxelwise(image_cohort, "age", out, overwrite=True, scheduler=cluster.address)

    before = snapshot(voxelwise_result)
    cluster.add_workers(1)
    refused("memory://only-here", "does not find memory://only-here")
    other = shutil.copytree(CHECKOUT / "bnsp_dask", tmp_path / "other" / "bnsp_dask")
    (other / "newer.py").write_text("# another version")
    cluster.add_workers(1, PYTHONPATH=str(other.parent))
    refused(voxelwise_result, "has bnsp-dask .*, not ")
    (other / "__init__.py").write_text("raise ImportError('not installed')")
    cluster.add_workers(1, PYTHONPATH=str(other.parent))
    refused(voxelwise_result, "cannot load bnsp-dask")
    assert snapshot(voxelwise_result) == before
