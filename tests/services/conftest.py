import subprocess

import pytest

import bnsp_dask as bnsp
from tests.projects import PIPELINES, write_project


@pytest.fixture(scope="package")
def project(tmp_path_factory):
    """Two chunks of subjects, and three blocks of voxels."""
    return write_project(tmp_path_factory.mktemp("project"), 260, (22, 20, 20))


@pytest.fixture(scope="package")
def expected(project):
    """The stores of uninterrupted local runs."""
    return {
        name: bnsp.run(project / f"{name}.toml", out=project / name)["store"] for name in PIPELINES
    }


@pytest.fixture
def spawn(tmp_path):
    """Starts a server for one test."""
    started = []

    def start(*command, **options):
        with (tmp_path / f"server-{len(started)}.log").open("w") as log:
            started.append(
                subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, **options)
            )
        return started[-1]

    yield start
    for process in reversed(started):
        process.terminate()
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()
