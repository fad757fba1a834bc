import getpass
import os
import shutil
import socket
import subprocess
import time

import pytest

import bnsp_dask as bnsp
from bnsp_dask.execution.runner import Runner
from tests.projects import (
    BNSP,
    CHECKOUT,
    assert_identical,
    bnsp_process,
    finish,
    latest,
    wait_until,
)

pytestmark = pytest.mark.service

SLURM = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
NodeName={host} NodeAddr=127.0.0.1 CPUs=16 RealMemory=128000
PartitionName=all Nodes=ALL Default=YES State=UP
"""
CLUSTER = """
kind = "slurm"
max_jobs = {jobs}
queue_timeout = "2m"
shared_folder = "jobs"
[scheduler]
host = "127.0.0.1"
[job]
cores = 1
memory = "2GB"
walltime = "00:10:00"
worker_extra_args = ["--host", "127.0.0.1"{more}]
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout


@pytest.fixture
def slurm(spawn, tmp_path_factory, monkeypatch):
    folder, host = tmp_path_factory.mktemp("slurm"), socket.gethostname().partition(".")[0]
    (folder / "key").write_bytes(os.urandom(128))
    (folder / "key").chmod(0o600)
    ports = [free_port(), free_port()]
    text = SLURM.format(host=host, ports=ports, user=getpass.getuser(), folder=folder)
    (folder / "slurm.conf").write_text(text)
    monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
    monkeypatch.setenv("PATH", f"{BNSP.parent}:{os.environ['PATH']}:/usr/sbin")
    files = {"key-file": "key", "socket": "munge.socket", "pid-file": "pid", "seed-file": "seed"}
    spawn("munged", "-F", "--force", *(f"--{key}={folder / own}" for key, own in files.items()))
    wait_until((folder / "munge.socket").exists)
    spawn("slurmctld", "-D")
    spawn("slurmd", "-D")
    wait_until(lambda: "idle" in ask("sinfo"), 30)
    yield
    ask("scancel", "--partition=all")
    wait_until(lambda: not ask("squeue", "--noheader"), 60)


def submit(script, *arguments, folder):
    command = [
        "sbatch",
        "--parsable",
        "--cpus-per-task=2",
        CHECKOUT / "deploy/slurm" / script,
        *arguments,
    ]
    job = subprocess.check_output(command, text=True, cwd=folder).strip()
    wait_until(lambda: not ask("squeue", "--noheader", "--jobs", job), 300)
    assert "ExitCode=0:0" in ask("scontrol", "show", "job", job), [
        log.read_text() for log in folder.glob(f"*{job}*")
    ]


def test_both_analyses_run_as_jobs_under_tls(slurm, project, expected, tmp_path):
    cluster = tmp_path / "cluster.toml"
    cluster.write_text(CLUSTER.format(jobs=2, more=""))
    for name in expected:
        pipeline = project / f"{name}.toml"
        submit("driver.sbatch", pipeline, cluster, "--out", tmp_path / name, folder=tmp_path)
        assert_identical(latest(tmp_path / name), expected[name]["result"])
    logs = [log.read_text() for log in (tmp_path / "jobs").glob("*.err")]
    assert any("tls://127.0.0.1" in log for log in logs)
    assert not any("tcp://" in log for log in logs)
    assert {path.suffix for path in (tmp_path / "jobs").iterdir()} == {".err", ".out"}  # no keys
    wait_until(lambda: not ask("squeue", "--noheader"), 60)


def test_a_worker_whose_lifetime_ends_is_replaced(slurm, tmp_path):
    cluster = tmp_path / "cluster.toml"
    short = ', "--lifetime", "8s", "--lifetime-stagger", "0s"'
    cluster.write_text(CLUSTER.format(jobs=1, more=short))
    with Runner(cluster=cluster) as runner:
        assert len(dict(runner.map("Sleeping", time.sleep, [0.5] * 18, in_process=False))) == 18
    logs = [log.read_text() for log in (tmp_path / "jobs").glob("*.err")]
    assert len(logs) > 1
    assert any("worker-lifetime-reached" in log for log in logs)


def test_a_job_that_slurm_refuses_is_reported(slurm, project, tmp_path):
    cluster = tmp_path / "cluster.toml"
    cluster.write_text(CLUSTER.format(jobs=1, more="") + 'queue = "nowhere"')
    arguments = ("run", project / "network.toml", "--out", tmp_path / "out", "--cluster", cluster)
    status, printed = finish(bnsp_process(*arguments))
    assert (status, "invalid partition" in printed.lower()) == (2, True), printed


def test_a_task_longer_than_a_workers_life_ends_the_run(slurm, tmp_path):
    cluster = tmp_path / "cluster.toml"
    cluster.write_text(
        CLUSTER.format(jobs=1, more=', "--lifetime", "8s", "--lifetime-stagger", "0s"')
    )
    with pytest.raises(bnsp.UnavailableError, match="outlasts"), Runner(cluster=cluster) as runner:
        dict(runner.map("Sleeping", time.sleep, [600], in_process=False))


def refusing(folder, monkeypatch, condition):
    """Put an sbatch on the path that refuses its nth call if the shell's condition holds."""
    (script := folder / "bin" / "sbatch").parent.mkdir()
    script.write_text(
        f"#!/bin/sh\necho >> {folder}/calls\nn=$(wc -l < {folder}/calls)\n"
        f"if {condition}; then echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1; fi\n"
        f'exec {shutil.which("sbatch")} "$@"\n'
    )
    script.chmod(0o755)
    monkeypatch.setenv("PATH", f"{script.parent}:{os.environ['PATH']}")


def run_on(cluster, project, folder):
    (file := folder / "cluster.toml").write_text(cluster)
    return bnsp_process("run", project / "network.toml", "--out", folder / "out", "--cluster", file)


def test_refusals_a_job_killed_early_and_the_loss_of_all_workers_change_nothing(
    slurm, project, expected, tmp_path, monkeypatch
):
    refusing(tmp_path, monkeypatch, "[ $n = 1 ] || [ $n = 3 ]")
    first_dies = f'job_script_prologue = "mkdir {tmp_path}/died && kill -9 $$"'
    run = run_on(CLUSTER.format(jobs=2, more="") + first_dies, project, tmp_path)
    wait_until(lambda: any(tmp_path.glob("out/result/*/*/work/checkpoints")))
    ask("scancel", "--partition=all", "--signal=KILL", "--full")
    status, printed = finish(run)
    assert status == 0, printed
    assert "ended before its worker connected" in printed
    assert "QOSMaxSubmitJobPerUserLimit" in printed
    assert_identical(latest(tmp_path / "out"), expected["network"]["result"])


def test_with_no_worker_to_be_had_the_run_ends_with_75_and_the_cause(
    slurm, project, tmp_path, monkeypatch
):
    refusing(tmp_path, monkeypatch, f"[ -e {tmp_path}/closed ]")
    run = run_on(CLUSTER.format(jobs=1, more="").replace("2m", "25s"), project, tmp_path)
    wait_until(lambda: any(tmp_path.glob("out/cohorts/*")))
    (tmp_path / "closed").touch()
    ask("scancel", "--partition=all")
    status, printed = finish(run)
    assert (status, "No worker came in 25s. The last job was refused" in printed) == (75, True), (
        printed
    )


def test_jobs_that_never_connect_end_the_run_with_75(slurm, project, tmp_path):
    broken = CLUSTER.format(jobs=1, more="") + 'job_script_prologue = "exit 1"'
    status, printed = finish(run_on(broken, project, tmp_path))
    assert (status, "keep ending before their workers connect" in printed) == (75, True), printed


def test_a_pipeline_runs_within_one_job(slurm, project, expected, tmp_path):
    submit(
        "one-node.sbatch", project / "voxelwise.toml", "--out", tmp_path / "out", folder=tmp_path
    )
    assert_identical(latest(tmp_path / "out"), expected["voxelwise"]["result"])
