"""The container image: who it runs as, and what goes into it."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.deploy.helpers import DEPLOY, ROOT, instructions, validate


def build_context():
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    everything, *exceptions = (line for line in lines if line and not line.startswith("#"))
    assert everything == "*"
    assert all(line.startswith("!") for line in exceptions)
    return {path.relative_to(ROOT) for line in exceptions for path in ROOT.glob(line[1:])}


def package_files():
    files = (path.relative_to(ROOT) for path in (ROOT / "bnsp_dask").rglob("*") if path.is_file())
    found = {path for path in files if "__pycache__" not in path.parts}
    assert Path("bnsp_dask/__init__.py") in found
    return found


def test_the_image_does_not_run_as_root():
    ((user,),) = instructions("USER")
    assert all(int(number) > 0 for number in user.split(":"))


def test_the_image_exposes_no_port():
    assert not instructions("EXPOSE")


def test_the_build_context_holds_the_package_and_no_data():
    needed = package_files() | {Path("LICENSE"), Path("README.md"), Path("pyproject.toml")}
    assert build_context() == needed, "name each of the package's data files in .dockerignore"


@pytest.mark.service
def test_hadolint_accepts_the_dockerfile():
    validate("hadolint", DEPLOY / "Dockerfile")


@pytest.mark.service
def test_the_files_that_the_image_copies_build_the_whole_package(tmp_path):
    sources = [source for line in instructions("COPY") for source in line[:-1]]
    for path in build_context():
        if path.parts[0] in sources:
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / path, tmp_path / path)
    command = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "."]
    subprocess.run(command, cwd=tmp_path, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert package_files() <= {Path(name) for name in archive.namelist()}
