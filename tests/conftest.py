import os
from pathlib import Path

import dask
import numpy as np
import pytest

import bnsp_dask as bnsp
from bnsp_dask.cli.main import main
from bnsp_dask.execution.blas import single_threaded_blas
from bnsp_dask.execution.cluster import connect
from tests.cohorts import as_images, participants, symmetric

# No test may ask a cloud's metadata service for credentials, even by mistake.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

# Of two processes, one compiles the maps' kernels while the other needs only the networks'. The
# longest tests start early, so that neither is left working alone at the end.
FIRST = (
    "tests/voxelwise/test_averaging",
    "tests/network/",
    "tests/io/",
    "tests/datasets/test_demo",
    "tests/test_manual",
)


def pytest_collection_modifyitems(items):
    def rank(item):
        return next((n for n, at in enumerate(FIRST) if item.nodeid.startswith(at)), len(FIRST))

    items.sort(key=rank)


@pytest.fixture(scope="session", autouse=True)
def _one_cluster():
    """Saves starting a cluster for each call. A test that passes `workers` still gets its own."""
    with connect(2) as client, client.as_current(), dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(autouse=True)
def _blas(request):
    if "own_blas" in request.fixturenames:
        yield
        return
    with single_threaded_blas():
        yield


@pytest.fixture
def own_blas():
    """Leaves BLAS as a user has it."""


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def cohorts():
    """The folder of real data sets that docs/data.md describes."""
    if not (folder := os.environ.get("COHORTS")) or not Path(folder).is_dir():
        pytest.skip("COHORTS does not name the folder of real data sets")
    return Path(folder).resolve()


@pytest.fixture
def command(capsys):
    """Runs `bnsp`, and gives its exit status and all that it printed."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code, "".join(capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def image_cohort(tmp_path_factory):
    """Two blocks of voxels. Age raises the corner i, j, k < 5 by 0.3 a year."""
    rng = np.random.default_rng(1)
    table = participants(rng, 40)
    values = rng.normal(100, 1, (40, 18, 17, 16))
    values[:, :5, :5, :5] += 0.3 * table["age"].to_numpy()[:, None, None, None]
    out = tmp_path_factory.mktemp("images") / "cohort.zarr"
    bnsp.ingest_images(as_images(values, table["participant_id"]), table, out)
    return out


@pytest.fixture(scope="session")
def voxelwise_result(image_cohort):
    out = image_cohort.with_name("maps.zarr")
    bnsp.fit_voxelwise(image_cohort, "age,site,snp*", out, method="informed", workers=2)
    return out


@pytest.fixture(scope="session")
def connectome_cohort(tmp_path_factory):
    """Eight regions. The edges among the first three have an effect of 3, and age of 0.5."""
    rng = np.random.default_rng(2)
    table = participants(rng, 60)
    weights = rng.normal(5, 2, (60, 28))
    weights[:, -1] = 7
    table["score"] = 10 + 3 * weights[:, [0, 1, 7]].sum(axis=1) + 0.5 * table["age"]
    table["score"] += rng.normal(0, 2, 60)
    high = table["score"] > table["score"].median()
    table = table.assign(
        case=np.where(high, "yes", "no"), coded=1 + high, double=2 * table["score"]
    )
    table = table.assign(
        flat=1, everyone="yes", rare=(table.index < 2) * 1, family=table.index // 3
    )
    table["sparse"] = table["score"][:8]
    out = tmp_path_factory.mktemp("connectomes") / "cohort.zarr"
    matrices = dict(zip(table["participant_id"], symmetric(weights), strict=True))
    bnsp.ingest_connectomes(matrices, table, out)
    return out


@pytest.fixture(scope="session")
def network_result(connectome_cohort):
    out = connectome_cohort.with_name("network.zarr")
    bnsp.fit_network(connectome_cohort, "score", out, adjust="age,site", workers=2)
    return out


@pytest.fixture(scope="session")
def binary_result(connectome_cohort):
    out = connectome_cohort.with_name("binary.zarr")
    bnsp.fit_network(connectome_cohort, "case", out, adjust="age")
    return out
