"""Workers as jobs of Slurm and its kin, from a cluster file, through dask-jobqueue."""

import contextlib
import datetime
import logging
import re
import shlex
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import platformdirs
from distributed import Adaptive, Client, Security, Status
from pydantic import BeforeValidator, ConfigDict, Field, field_validator

from bnsp_dask.errors import BnspError, named
from bnsp_dask.execution.workers import wait_for_a_worker
from bnsp_dask.options import Checked, read_toml
from bnsp_dask.storage.location import PathLike

_KINDS = {"slurm": "SLURMCluster", "pbs": "PBSCluster", "sge": "SGECluster"}
# Shares of the wall time. The stagger keeps the workers from all leaving at once.
_LIFETIME, _STAGGER = 0.85, 0.05
_PRIVATE_PORT = "127.0.0.1:0"  # Dask's status pages have no TLS


class _Scheduler(Checked):
    host: str | None = None
    interface: str | None = None
    port: int = Field(default=0, ge=0, lt=65536)


_Lines = Annotated[list[str], BeforeValidator(lambda raw: [raw] if isinstance(raw, str) else raw)]


class _Job(Checked):
    """The [job] keys that we check, as dask-jobqueue takes any type and fails late. Others pass."""

    model_config = ConfigDict(extra="allow")

    cores: int = Field(ge=1)
    memory: str = Field(pattern=r"^[\d.]+ ?[kKMGT]i?B?$")
    walltime: str | datetime.time
    job_script_prologue: _Lines | None = None
    job_extra_directives: _Lines | None = None
    worker_extra_args: _Lines | None = None


class Queue(Checked):
    """The settings of a cluster file."""

    kind: Literal["slurm", "pbs", "sge"]
    max_jobs: int = Field(ge=1)
    job: dict[str, Any]
    scheduler: dict[str, Any] = Field(default_factory=dict)
    tls: bool = True
    queue_timeout: str = "6h"
    shared_folder: str = str(platformdirs.user_cache_path() / "bnsp-dask" / "jobs")

    @field_validator("queue_timeout")
    @classmethod
    def _is_a_time(cls, value: str) -> str:
        if not re.fullmatch(r"\d+ ?[smhd]", value):
            raise ValueError("should be like 30m or 6h")
        return value


def read_queue(file: PathLike) -> Queue:
    """Read a cluster file, and check all that can be checked without submitting a job."""
    path = Path(file).expanduser().absolute()
    queue = Queue.of(read_toml(path), f"{path}: ")
    _Scheduler.of(queue.scheduler, f"{path}, [scheduler]: ")
    job = _Job.of(queue.job, f"{path}, [job]: ").model_dump(exclude_none=True)
    queue = queue.model_copy(update={"job": job})
    folder = path.parent / Path(queue.shared_folder).expanduser()
    job_class = _cluster_class(queue).job_cls
    try:
        job_class("tcp://scheduler", name="trial", **_job_options(queue))
    except (TypeError, ValueError) as error:
        reason = re.sub(r".*unexpected keyword argument (.*)", r"\1 is not a setting", str(error))
        raise BnspError(f"{path}, [job]: {reason}.") from None
    return queue.model_copy(update={"shared_folder": str(folder)})


def _cluster_class(queue: Queue) -> Any:
    try:
        import dask_jobqueue
    except ImportError:
        raise BnspError(
            f"{named('cluster')} needs dask-jobqueue: pip install '.[cluster]'."
        ) from None
    return getattr(dask_jobqueue, _KINDS[queue.kind])


def wall_seconds(walltime: Any) -> int:
    """Parse [D-]HH:MM:SS into seconds. Shorter forms are refused: to Slurm, 02:00 is 2 minutes."""
    plain = walltime.isoformat() if isinstance(walltime, datetime.time) else str(walltime)
    if not (found := re.fullmatch(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)", plain)):
        raise ValueError(f"walltime is {plain!r}, but should be HH:MM:SS or D-HH:MM:SS")
    days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def _job_options(queue: Queue) -> dict[str, Any]:
    """The arguments for dask-jobqueue, with workers that leave before the wall time."""
    wall = wall_seconds(queue.job["walltime"])
    arguments = ["--lifetime", f"{_LIFETIME * wall:.0f}s"]
    arguments += ["--lifetime-stagger", f"{_STAGGER * wall:.0f}s"]
    arguments += ["--no-dashboard", "--dashboard-address", _PRIVATE_PORT]
    arguments += queue.job.get("worker_extra_args", [])
    # Kernels release the GIL, so one process uses all of a job's cores, and compiles once.
    options = {"processes": 1, "job_name": "bnsp"} | queue.job
    return options | {"walltime": str(queue.job["walltime"]), "worker_extra_args": arguments}


def _job_class(queue: Queue) -> type:
    base: Any = _cluster_class(queue).job_cls

    class Job(base):
        async def close(self) -> None:
            await super().close()
            self.status = Status.closed  # or one that the queue refused fails the cluster's end

    return Job


class _Replacing(Adaptive):
    """Adaptive scaling that replaces a worker whose lifetime has ended, as Dask's does not."""

    @property
    def plan(self) -> Any:
        return self.cluster.requested


@contextlib.contextmanager
def queue_client(queue: Queue) -> Iterator[Client]:
    """Give a client whose jobs come and go with the work, with private TLS keys for this run."""
    folder = Path(queue.shared_folder)
    folder.mkdir(parents=True, exist_ok=True)
    logs = str(queue.job.get("log_directory", folder))
    if shlex.quote(str(folder)) != str(folder):
        raise BnspError(f"Job scripts cannot name {folder}. Set a plainer shared_folder.")
    place = {key: value for key, value in queue.scheduler.items() if value}
    if not {"host", "interface"} & {*place} and "interface" not in queue.job:
        place["host"] = socket.gethostname()  # rather than every interface
    with (
        tempfile.TemporaryDirectory(prefix="keys-", dir=folder) as keys,
        _cluster_class(queue)(
            security=_new_keys(Path(keys)) if queue.tls else None,
            job_cls=_job_class(queue),
            scheduler_options=place | {"dashboard": False, "dashboard_address": _PRIVATE_PORT},
            silence_logs=logging.NOTSET,
            **_job_options(queue) | {"log_directory": logs},
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        _submit_first_job(cluster)
        # Idle jobs stay for a minute, since one stage's end is the next one's start.
        cluster.adapt(
            _Replacing, minimum_jobs=1, maximum_jobs=queue.max_jobs, interval="1s", wait_count=60
        )
        wait_for_a_worker(client, queue.queue_timeout, f" The jobs' logs are in {logs}.")
        yield client


def _new_keys(folder: Path) -> Security:
    made, files = Security.temporary(), {}
    for name in ("ca_file", "key", "cert"):
        files[name] = str(folder / name)
        (folder / name).write_text(made.get_tls_config_for_role("worker")[name])
    roles = {
        f"tls_{role}_{name}": files[name]
        for role in ("client", "scheduler", "worker")
        for name in ("key", "cert")
    }
    return Security(require_encryption=True, tls_ca_file=files["ca_file"], **roles)


def _submit_first_job(cluster: Any) -> None:
    """Submit one job in the foreground, so that a refusal is reported rather than waited out."""

    async def submit() -> None:
        cluster.worker_spec.update(cluster.new_worker_spec())
        await cluster

    try:
        cluster.sync(submit)
    except (RuntimeError, OSError) as error:
        reason = str(error).rpartition("stderr:")[2].strip()
        raise BnspError(f"The job could not be submitted: {reason}") from None
