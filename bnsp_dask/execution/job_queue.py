"""Workers as jobs of Slurm and its kin: submitted as tasks wait, and replaced when they end."""

import contextlib
import getpass
import itertools
import logging
import os
import re
import shlex
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dask.utils import parse_bytes
from distributed import Client, LocalCluster, Security

from bnsp_dask.errors import BnspError, UnavailableError
from bnsp_dask.execution.cluster_file import PRIVATE_PORT, Queue, make_job
from bnsp_dask.execution.memory import Room
from bnsp_dask.execution.watch import Census, Watch, tending

logger = logging.getLogger(__name__)

# In seconds. One stage's end is the next one's start, so an idle job stays a while.
_MOST_IDLE, _BETWEEN_LISTINGS, _LONGEST_PAUSE, _LONGEST_COMMAND = 60, 5, 120, 120
_FIRST_TRIES, _MOST_DEATHS = 4, 4
# Each lists a user's jobs: a line starts with the number, and has the state among its words.
_LISTING = {
    "slurm": "squeue --all --noheader --format=%A --user",
    "pbs": "qstat -u",
    "sge": "qstat -u",
}
_ENDED_STATES = {"C", "F", "Eqw"}


@contextlib.contextmanager
def queue_client(queue: Queue, watch: Watch) -> Iterator[Client]:
    """Give a client whose jobs come and go with the work, with private TLS keys for this run."""
    folder = Path(queue.shared_folder)
    folder.mkdir(parents=True, exist_ok=True)
    if shlex.quote(str(folder)) != str(folder):
        raise BnspError(f"Job scripts cannot name {folder}. Set a plainer shared_folder.")
    host = queue.scheduler.get("host")
    interface = queue.scheduler.get("interface") or (None if host else queue.job.get("interface"))
    with (
        tempfile.TemporaryDirectory(prefix="keys-", dir=folder) as keys,
        LocalCluster(
            n_workers=0,
            threads_per_worker=1,
            host=host or (None if interface else socket.gethostname()),  # never every interface
            interface=interface,
            scheduler_port=queue.scheduler.get("port", 0),
            protocol="tls://" if queue.tls else "tcp://",
            security=(security := _new_keys(Path(keys)) if queue.tls else None),
            dashboard_address=PRIVATE_PORT,
            scheduler_kwargs={"dashboard": False},
            silence_logs=False,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
        contextlib.closing(Jobs(queue, cluster.scheduler_address, security, watch)) as jobs,
    ):
        jobs.submit_first()
        with tending(client, watch, jobs.tend):
            yield client


@dataclass
class _Job:
    number: str  # in the queue
    is_listed: bool  # as one that went to another cluster is not
    last_busy: float | None = None  # None until its worker has connected


class Jobs:
    """A run's jobs, by the names of their workers."""

    def __init__(self, queue: Queue, scheduler: str, security: Any, watch: Watch) -> None:
        self._queue, self._scheduler, self._watch = queue, scheduler, watch
        logs = str(queue.job.get("log_directory", queue.shared_folder))
        self._options = {"security": security, "log_directory": logs}
        self._logs = f" The jobs' logs are in {logs}."
        watch.patience, watch.hint = queue.queue_timeout, self._logs
        self._jobs: dict[str, _Job] = {}
        self._names, self._closed = (f"job{n}" for n in itertools.count()), threading.Event()
        self._refusals = self._deaths = 0  # in a row
        self._next_try = self._next_listing = 0.0

    def submit_first(self) -> None:
        """Submit one job in the foreground, so that a mistake is reported and not waited out."""
        for attempt in range(_FIRST_TRIES):
            time.sleep(2 * attempt)
            if (reason := self._submit()) is None:
                return
            if re.search("invalid|unknown|no such file", reason, re.IGNORECASE):
                raise BnspError(f"The job could not be submitted: {reason}")
        raise UnavailableError(f"The job could not be submitted: {reason}")

    def tend(self, census: Census) -> None:
        """Forget the jobs that have ended, end the idle ones, and submit those that are lacking."""
        now, busy = time.monotonic(), dict[str, bool]()
        for worker in census.workers.values():
            name = worker.name.partition("-")[0]  # a job may have several processes
            busy[name] = busy.get(name, False) or worker.tasks > 0
        for name, job in list(self._jobs.items()):
            if name in busy and (busy[name] or job.last_busy is None):
                job.last_busy, self._deaths = now, 0
            elif job.last_busy is not None and name not in busy:
                self._cancel(name)
            elif job.last_busy and now - job.last_busy > _MOST_IDLE and len(busy) > 1:
                self._cancel(name)
                del busy[name]
        if now > self._next_listing:
            self._next_listing = now + _BETWEEN_LISTINGS * (4 if busy else 1)
            self._forget_the_dead(has_workers=bool(busy))
        room = Room(parse_bytes(self._queue.job["memory"])).count(self._watch.task_bytes)
        in_a_job = min(self._queue.job["cores"], room)
        wanted = min(max(-(-census.tasks // in_a_job), 1), self._queue.max_jobs)
        while len(self._jobs) < wanted and now >= self._next_try and not self._closed.is_set():
            if reason := self._submit():
                if not self._refusals:
                    logger.warning("A job was refused, and will be submitted again: %s", reason)
                self._watch.hint = f" The last job was refused: {reason}"
                self._refusals += 1
                self._next_try = time.monotonic() + min(2**self._refusals, _LONGEST_PAUSE)

    def close(self) -> None:
        self._closed.set()
        self._cancel(*self._jobs)

    def _forget_the_dead(self, has_workers: bool) -> None:
        """Find the jobs that have left the queue, though their workers never connected."""
        waiting = [x for x, job in self._jobs.items() if job.is_listed and job.last_busy is None]
        if not waiting:
            return
        listed, failure = _ask(f"{_LISTING[self._queue.kind]} {shlex.quote(getpass.getuser())}")
        lines = (line.split() for line in listed.splitlines() if line.strip())
        alive = {words[0].partition(".")[0] for words in lines if not _ENDED_STATES & {*words[3:]}}
        if failure or not (dead := [x for x in waiting if self._jobs[x].number not in alive]):
            return
        self._cancel(*dead)
        self._deaths += 1
        if self._deaths >= _MOST_DEATHS and not has_workers:
            raise UnavailableError(f"Jobs keep ending before their workers connect.{self._logs}")
        logger.warning("A job ended before its worker connected, and is replaced.%s", self._logs)
        self._next_try = time.monotonic() + min(2**self._deaths - 2, _LONGEST_PAUSE)

    def _submit(self) -> str | None:
        """Submit a job, or give the reason why it was refused."""
        job = make_job(self._queue, self._scheduler, name := next(self._names), **self._options)
        with job.job_file() as script:
            printed, failure = _ask(job.submit_command, script)
        if failure or not (found := re.search(job.job_id_regexp, printed)):
            return failure or f"{job.submit_command} printed {printed!r}"
        self._jobs[name] = _Job(found["job_id"], is_listed="on cluster" not in printed)
        self._refusals, self._watch.hint = 0, self._logs
        if self._closed.is_set():  # while it was being submitted
            self._cancel(name)
        return None

    def _cancel(self, *names: str) -> None:
        if numbers := [job.number for name in names if (job := self._jobs.pop(name, None))]:
            _ask(make_job(self._queue, self._scheduler, "any").cancel_command, *numbers)


def _ask(command: str, *arguments: str) -> tuple[str, str | None]:
    """Run a command of the queue, and give what it printed and, if it failed, why."""
    try:
        words = [*shlex.split(command), *arguments]
        unfiltered = {
            x: y for x, y in os.environ.items() if not x.startswith(("SQUEUE_", "SCANCEL_"))
        }
        ran = subprocess.run(
            words, capture_output=True, text=True, timeout=_LONGEST_COMMAND, env=unfiltered
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return "", str(error)
    failure = ran.stderr.strip() or f"{command} ended with status {ran.returncode}"
    return ran.stdout, failure if ran.returncode else None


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
