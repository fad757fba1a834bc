"""One writer at a time, on any storage, with no lock that a dead run could leave behind.

A run writes a lease of its own and then looks for others', so of two runs that start together at
least one sees the other. A lease is renewed every few seconds. It is dead if its process is, or,
where that cannot be seen, if it is watched and does not change. No two clocks are compared.
"""

import contextlib
import json
import logging
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from bnsp_dask.errors import BnspError, UnavailableError
from bnsp_dask.storage.location import Location

logger = logging.getLogger(__name__)

LEASES = ".leases"
RENEW_SECONDS = 5.0
EXPIRY_SECONDS = 90.0  # longer than NFS caches a file

_ours: set[str] = set()


@contextlib.contextmanager
def lease(location: Location) -> Iterator[Location]:
    """Hold a location as its only writer. Gives the lease's place, which workers must see."""
    folder, name, stop = location / LEASES, secrets.token_hex(8), threading.Event()
    new_folders = _absent_folders(folder)
    holder = {"host": socket.gethostname(), "pid": os.getpid(), "system": _system()}
    renewing = threading.Thread(target=_renew, args=(folder, name, holder, stop), daemon=True)
    _ours.add(name)
    try:
        _acquire(location, name, holder)
        renewing.start()
        yield folder / name
    finally:
        stop.set()
        if renewing.is_alive():
            renewing.join()
        _ours.remove(name)
        with contextlib.suppress(BnspError, OSError):  # what is left behind expires
            folder.delete(name)
            for path in new_folders:
                path.rmdir()


def _absent_folders(folder: Location) -> list[Path]:
    """The folders to remove afterwards if they are empty, innermost first."""
    path = Path(folder.url)
    return [path, *(each for each in path.parents if not each.exists())] if folder.is_local else []


def _acquire(location: Location, name: str, holder: dict[str, Any]) -> None:
    folder = location / LEASES
    for attempt in range(5):
        if (rival := _living_rival(folder, name)) is None:
            folder.write_json(name, holder)
            if set(folder.children()) == {name}:
                return
            folder.delete(name)
        elif attempt:  # at first it may be one that is about to step back
            break
        time.sleep(secrets.randbelow(300) / 1000)  # or two that start together both give up
    who = f" (process {rival['pid']} on {rival['host']})" if rival else ""
    raise UnavailableError(f"Another run{who} is writing {location}. Try again when it has ended.")


def _living_rival(folder: Location, our_name: str) -> dict[str, Any] | None:
    """The holder of another live lease, if any. Deletes the leases of dead runs on the way."""
    for name in set(folder.children()) - {our_name}:
        if (content := folder.read(name)) is None:
            continue
        rival = None
        with contextlib.suppress(ValueError):  # a power cut can leave an empty file
            rival = json.loads(content)
        if rival is not None:
            if (alive := _is_alive(name, rival)) is None:
                alive = _is_renewed(folder, name, content, rival["host"])
            if alive:
                return rival
        if folder.read(name) == content:
            folder.delete(name)
    return None


def _is_alive(name: str, holder: dict[str, Any]) -> bool | None:
    """Whether a lease is live, or None if its process does not tell.

    A notebook can outlive a lease that it failed to drop.
    """
    if holder["system"] != _system():
        return None
    if holder["pid"] == os.getpid():
        return name in _ours
    try:
        status = psutil.Process(holder["pid"]).status()
    except psutil.NoSuchProcess:
        return False
    return {psutil.STATUS_ZOMBIE: False, psutil.STATUS_STOPPED: True}.get(status)


def _is_renewed(folder: Location, name: str, content: bytes, host: str) -> bool:
    logger.info("Waiting to see whether a run on %s is still writing.", host)
    for _ in range(round(EXPIRY_SECONDS / RENEW_SECONDS * 5)):
        time.sleep(RENEW_SECONDS / 5)
        if (now := folder.read(name)) != content:
            return now is not None
    return False


def _system() -> list[Any]:
    """Identify the space of process ids: containers share a host, but not its ids."""
    namespace = Path("/proc/self/ns/pid")
    inode = namespace.stat().st_ino if namespace.exists() else 0
    return [socket.gethostname(), inode, round(psutil.boot_time())]


def _renew(folder: Location, name: str, holder: dict[str, Any], stop: threading.Event) -> None:
    renewals = 0
    while not stop.wait(RENEW_SECONDS):
        renewals += 1
        with contextlib.suppress(BnspError):  # the run's own writes report a lost store
            folder.write_json(name, holder | {"renewals": renewals})
