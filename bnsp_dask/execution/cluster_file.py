"""A cluster file, and the scripts of its jobs, which dask-jobqueue writes."""

import datetime
import re
from pathlib import Path
from typing import Annotated, Any, Literal

import platformdirs
from dask.utils import parse_bytes
from pydantic import BeforeValidator, ConfigDict, Field, field_validator

from bnsp_dask.errors import BnspError, named
from bnsp_dask.options import Checked, read_toml
from bnsp_dask.storage.location import PathLike

_KINDS = {"slurm": "SLURMCluster", "pbs": "PBSCluster", "sge": "SGECluster"}
# Shares of the wall time. The stagger keeps the workers from all leaving at once.
_LIFETIME, _STAGGER = 0.85, 0.05
PRIVATE_PORT = "127.0.0.1:0"  # Dask's status pages have no TLS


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
    try:
        make_job(queue, "tcp://scheduler", "trial")
    except BnspError:
        raise
    except (TypeError, ValueError) as error:
        reason = re.sub(r".*unexpected keyword argument (.*)", r"\1 is not a setting", str(error))
        raise BnspError(f"{path}, [job]: {reason}.") from None
    return queue.model_copy(update={"shared_folder": str(folder)})


def make_job(queue: Queue, scheduler: str, name: str, **more: Any) -> Any:
    """Make dask-jobqueue's job, which knows its script and the queue's commands."""
    try:
        import dask_jobqueue
    except ImportError:
        raise BnspError(
            f"{named('cluster')} needs dask-jobqueue: pip install '.[cluster]'."
        ) from None
    job_class = getattr(dask_jobqueue, _KINDS[queue.kind]).job_cls
    return job_class(scheduler, name=name, **_job_options(queue) | more)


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
    arguments += ["--no-dashboard", "--dashboard-address", PRIVATE_PORT]
    arguments += queue.job.get("worker_extra_args", [])
    # Kernels release the GIL, so one process uses all of a job's cores, and compiles once.
    options = {"processes": 1, "job_name": "bnsp"} | queue.job
    options |= {"walltime": str(queue.job["walltime"]), "worker_extra_args": arguments}
    if queue.kind != "slurm":  # which alone takes days
        options["walltime"] = f"{wall // 3600:02}:{wall // 60 % 60:02}:{wall % 60:02}"
    return options | (_sge_requests(queue.job) if queue.kind == "sge" else {})


def _sge_requests(job: dict[str, Any]) -> dict[str, Any]:
    """Ask for the cores and the memory, as dask-jobqueue does not, unless the file does."""
    directives, cores = job.get("job_extra_directives", []), job["cores"]
    if cores > 1 and not any(line.startswith("-pe ") for line in directives):
        directives = [*directives, f"-pe smp {cores}"]
    memory = f"h_vmem={-(-parse_bytes(job['memory']) // (cores * 2**20))}M"  # for each core
    return {"job_extra_directives": directives, "resource_spec": job.get("resource_spec", memory)}
