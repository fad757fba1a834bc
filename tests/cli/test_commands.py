import subprocess
import sys

import pytest

import bnsp_dask as bnsp
from bnsp_dask.execution.progress import progress


def test_options_reach_the_fit(command, image_cohort, tmp_path):
    out = tmp_path / "maps.zarr"
    arguments = ("voxelwise", image_cohort, "--terms", "age,snp*", "--adjust", "site", "--out", out)
    arguments += ("--adjust", "snp3", "--g", 100, "--inclusion", 0.2, "--fdr", 0.05)
    status, printed = command(*arguments)
    attrs = bnsp.open_store(out).attrs
    assert (status, attrs["g"], attrs["inclusion"], attrs["adjusted_for"]) == (
        0,
        100,
        0.2,
        ["site", "snp3"],
    )
    assert "false discovery rate of 0.05" in printed
    assert "already done" in command(*arguments)[1]


def test_a_fit_that_has_not_converged_exits_with_3(command, connectome_cohort, tmp_path):
    status, printed = command(
        "network", connectome_cohort, "--response", "score", "--draws", 10, "--out", tmp_path / "r"
    )
    assert status == 3
    assert "has not converged" in printed
    assert "NO: " in command("info", tmp_path / "r")[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("info nowhere.zarr", "nowhere.zarr does not exist"),
        ("ingest images a.nii --participants p.tsv --out c.zarr", "p.tsv cannot be read"),
        ("network c --response y --out r --workers 0", "at least 1"),
        ("voxelwise c --terms a --out r --inclusion 2", "inclusion is '2'"),
    ],
)
def test_a_mistake_exits_with_2(arguments, message, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, printed = command(*arguments.split())
    assert status == 2
    assert message in printed
    assert not list(tmp_path.iterdir())


def test_help_loads_no_heavy_package():
    code = "import sys, bnsp_dask.cli.main; print({'numpy', 'dask', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_terminal_gets_a_bar_with_the_time_remaining(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    with progress("Fitting voxels", 3, 10) as advance:
        advance()
    printed = capsys.readouterr().err
    assert " 4/10" in printed
    assert "-:--:--" in printed
