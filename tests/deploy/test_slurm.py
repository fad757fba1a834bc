"""The Slurm scripts, and the cluster file that goes with them."""

import os
import subprocess
import tomllib

import pytest

from tests.deploy.helpers import DEPLOY, validate

SCRIPTS = [DEPLOY / "slurm/driver.sbatch", DEPLOY / "slurm/one-node.sbatch"]


def test_every_script_is_tested():
    assert sorted((DEPLOY / "slurm").glob("*.sbatch")) == SCRIPTS


def test_the_cluster_file_keeps_tls():
    cluster = tomllib.loads((DEPLOY / "slurm/cluster.toml").read_text())
    assert cluster["kind"] == "slurm"
    assert cluster["tls"] is True
    assert {"cores", "memory", "walltime"} <= cluster["job"].keys()


@pytest.mark.parametrize(
    ("script", "given", "passed"),
    [
        ("one-node", ["my study.toml"], ["my study.toml", "--workers", "3"]),
        ("driver", ["a.toml", "b c.toml"], ["a.toml", "--cluster", "b c.toml"]),
        ("driver", ["a", "b", "--dry-run"], ["a", "--cluster", "b", "--dry-run"]),
    ],
)
def test_a_slurm_script_becomes_the_command(tmp_path, script, given, passed):
    stand_in = tmp_path / "bnsp"
    stand_in.write_text('#!/bin/sh\nprintf "%s\\n" $$ "$@"\nexit 75\n')
    stand_in.chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_CPUS_PER_TASK": "3"}
    command = [DEPLOY / f"slurm/{script}.sbatch", *given]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as job:
        printed = job.stdout.read().splitlines()
    # The same process, so Slurm's signal reaches it.
    assert printed == [str(job.pid), "run", *passed]
    assert job.returncode == 75


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_a_slurm_script_without_a_pipeline_shows_its_usage(script):
    done = subprocess.run([script], capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.startswith(f"Usage: sbatch {script.name}")


@pytest.mark.service
def test_shellcheck_accepts_the_scripts():
    validate("shellcheck", *SCRIPTS)
