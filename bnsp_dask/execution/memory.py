"""Room in memory for tasks. Each worker keeps its own, so it holds as workers come and go."""

import contextlib
import ctypes
import platform
import threading
import weakref
from collections.abc import Iterator
from typing import Any

import dask
from dask.utils import format_bytes
from distributed import Client, Reschedule, get_worker, system

from bnsp_dask.errors import BnspError

IDLE_BYTES = 350 * 2**20  # Python, the libraries and the kernels, in each process
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # see malloc.h
_LONGEST_WAIT = 2  # seconds


class Room:
    """The bytes that the tasks of one worker, or of one machine, may hold together."""

    def __init__(self, limit: int, processes: int = 1) -> None:
        self.limit, self._idle = limit, processes * IDLE_BYTES
        # Past this share of its limit, Dask pauses a worker.
        self.usable = int(limit * (dask.config.get("distributed.worker.memory.pause") or 0.8))
        self._taken, self._freed = 0, threading.Condition()

    def take(self, task_bytes: int, wait: float) -> bool:
        """Take room for a task, if there is some within `wait` seconds. One may always run."""
        with self._freed:
            room = self.usable - self._idle - task_bytes
            if found := self._freed.wait_for(lambda: self._taken <= max(room, 0), wait):
                self._taken += task_bytes
            return found

    def give_back(self, task_bytes: int) -> None:
        with self._freed:
            self._taken -= task_bytes
            self._freed.notify_all()

    def count(self, task_bytes: int) -> int:
        """Count the tasks that may run together."""
        return max((self.usable - self._idle) // max(task_bytes, 1), 1)

    def require(self, task_bytes: int) -> None:
        if task_bytes and IDLE_BYTES + task_bytes > self.usable:
            raise BnspError(
                f"This needs about {format_bytes(IDLE_BYTES + task_bytes)} of memory for one "
                f"task, and a worker has {format_bytes(self.limit)}, of which Dask lets it use "
                f"{format_bytes(self.usable)}. Use a larger machine or job."
            )


_rooms = weakref.WeakKeyDictionary[Any, Room]()
_finding = threading.Lock()


def _room_of(worker: Any) -> Room:
    limit = worker.memory_manager.memory_limit or system.MEMORY_LIMIT
    with _finding:
        if worker not in _rooms or _rooms[worker].limit != limit:
            _rooms[worker] = Room(limit)
        return _rooms[worker]


@contextlib.contextmanager
def _reusing_small_arrays() -> Iterator[None]:
    """Let glibc keep small arrays' memory for the next ones, until a task ends.

    Dask's workers start with a setting that hands each back to the system at once. Faulting the
    pages in again then takes longer than the arithmetic.
    """
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 6 * 2**20)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 2**25)
    yield
    if _GLIBC:
        _GLIBC.malloc_trim(0)


@contextlib.contextmanager
def room_for(task_bytes: int) -> Iterator[None]:
    """Wait, on a worker, until a task fits beside those that are running there."""
    room = _room_of(get_worker())
    room.require(task_bytes)
    if not room.take(task_bytes, _LONGEST_WAIT):
        raise Reschedule  # another worker may have room
    try:
        with _reusing_small_arrays():
            yield
    finally:
        room.give_back(task_bytes)


def require_room(client: Client, task_bytes: int) -> None:
    """Refuse a cluster in which some worker has no room for even one task."""
    for fault in client.run(_lack_of_room, task_bytes, on_error="ignore").values():
        if fault:
            raise BnspError(fault)


def _lack_of_room(task_bytes: int, dask_worker: Any) -> str | None:
    try:
        _room_of(dask_worker).require(task_bytes)
    except BnspError as error:
        return error.marked
    return None
