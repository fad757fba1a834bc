import importlib.metadata
import subprocess
import sys

import pytest
from fsspec.implementations.local import LocalFileSystem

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
        ("ingest images a.nii --participants p.tsv --out c.zarr", "No such file"),
        (
            "network c --response y --out r --workers 0",
            "--workers is 0, but should be greater than or equal to 1",
        ),
        ("voxelwise c --terms a --out r --inclusion 2", "--inclusion is '2'"),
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


def test_the_version_is_the_packages(command):
    assert command("--version") == (0, f"bnsp-dask {bnsp.__version__}\n")
    assert bnsp.__version__ == importlib.metadata.version("bnsp-dask")


@pytest.mark.slow
@pytest.mark.parametrize("imports", ["import bnsp_dask, xarray", "import xarray, bnsp_dask"])
def test_importing_the_package_is_enough_for_the_accessor(imports, network_result):
    code = f"{imports}; print(len(xarray.open_zarr({str(network_result)!r}).bnsp.edges()))"
    assert subprocess.check_output([sys.executable, "-W", "error", "-c", code], text=True) == "28\n"


@pytest.mark.slow
def test_nothing_that_a_worker_runs_loads_matplotlib():
    code = (
        "import sys, bnsp_dask as bnsp;"
        "[getattr(bnsp, name) for name in bnsp.__all__ if name != 'plots'];"
        "print('bnsp_dask.voxelwise.tasks' in sys.modules, 'matplotlib' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "True False\n"


@pytest.mark.parametrize("arguments", ["--traceback info nowhere", "info nowhere --traceback"])
def test_the_traceback_behind_an_error_is_shown_on_request(arguments, command):
    assert "Traceback" not in command("info", "nowhere")[1]
    status, printed = command(*arguments.split())
    assert status == 2
    assert "storage/opening.py" in printed


def test_a_traceback_reaches_into_the_worker(command, image_cohort, tmp_path, monkeypatch):
    def refuse(regressors, batches):
        raise bnsp.BnspError("refused")

    monkeypatch.setattr("bnsp_dask.voxelwise.tasks.sum_over_subjects", refuse)
    printed = command(
        "--traceback", "voxelwise", image_cohort, "--terms", "age", "--out", tmp_path
    )[1]
    assert "in sum_strip" in printed


@pytest.mark.parametrize(
    ("error", "status", "words"),
    [(TypeError("oops"), 70, "a bug in bnsp-dask"), (OSError(5, "I/O error"), 75, "again")],
)
def test_only_a_failure_of_storage_is_worth_trying_again(
    error, status, words, command, image_cohort, monkeypatch
):
    def fail(*arguments, **keywords):
        raise error

    monkeypatch.setattr(LocalFileSystem, "cat_file", fail)
    found, printed = command("info", image_cohort)
    assert found == status
    assert words in printed.splitlines()[-1]
    assert ("Traceback" in printed) == (status == 70)


def test_a_caution_is_a_note_whatever_the_warning_filters(command, image_cohort, tmp_path):
    options = ("--terms", "age", "--no-spatial", "--inclusion", 0.5, "--out", tmp_path)
    status, printed = command("voxelwise", image_cohort, *options)
    assert status == 0
    assert printed.count("Note: The Bayesian rule") == 1
