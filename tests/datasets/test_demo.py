import subprocess
import sys
from pathlib import Path

import pytest

import bnsp_dask as bnsp
from bnsp_dask.datasets.demo_cohort import MEMORY_REGIONS

CHECKOUT = Path(__file__).parents[2]


def test_the_demo_leaves_a_users_files_alone(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "participants.tsv").write_text("real people")
    with pytest.raises(bnsp.BnspError, match="not the demo's"):
        bnsp.demo(tmp_path, overwrite=True)


@pytest.mark.service
def test_the_demo_finds_what_it_planted_when_installed_from_a_wheel_and_from_git(tmp_path):
    def run(*arguments):
        return subprocess.check_output(list(map(str, arguments)), cwd=tmp_path, text=True)

    run(sys.executable, "-m", "build", "--wheel", "--outdir", "dist", CHECKOUT)
    run(sys.executable, "-m", "venv", "venv")

    def install(source):
        run(tmp_path / "venv/bin/pip", "uninstall", "--yes", "bnsp-dask")
        run(tmp_path / "venv/bin/pip", "install", "--quiet", "--no-compile", source)
        (package,) = tmp_path.glob("venv/lib/*/site-packages/bnsp_dask")
        return {path for path in package.rglob("*") if "__pycache__" not in path.parts}

    # Both ways install the same files, so one demo does for both.
    from_git = install(f"git+{CHECKOUT.as_uri()}")
    assert install(next(tmp_path.glob("dist/*.whl"))) == from_git
    assert "against the planted truth" in run(tmp_path / "venv/bin/bnsp", "demo", "wheel")
    network = bnsp.open_store(tmp_path / "wheel" / "network.zarr")
    assert network.node_selected.sel(node=MEMORY_REGIONS).all()

    again = bnsp.demo(tmp_path / "wheel")
    real = again.voxelwise_findings.query("planted > 0")
    assert len(real) == 3
    assert (real["found"] > 0.9 * real["planted"]).all()
    assert list(real["estimate"]) == pytest.approx(list(real["planted effect"]), rel=0.1)
