"""Writing files on a file system so that they are whole, and outlast a power cut."""

import contextlib
import os
import stat
import uuid
from collections.abc import Iterable
from pathlib import Path


def write(folder: Path, key: str, content: bytes, durable: bool, mode: int | None) -> None:
    """Replace a file below a folder, with `mode` or else the folder's own permissions."""
    folder.mkdir(parents=True, exist_ok=True)
    path, inherited = folder / key, stat.S_IMODE(folder.stat().st_mode)
    for below in reversed(Path(key).parents[:-1]):
        # Some file systems have no permissions to set. Their mount decides who can read.
        with contextlib.suppress(FileExistsError, PermissionError):
            (folder / below).mkdir()
            (folder / below).chmod(inherited)
    partial = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        with contextlib.suppress(PermissionError):
            if path.exists() and os.name == "posix":
                os.chown(partial, -1, path.stat().st_gid)
        with contextlib.suppress(PermissionError):
            partial.chmod(inherited & 0o666 if mode is None else mode)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    if durable:
        flush(folder, [key])


def flush(folder: Path, keys: Iterable[str]) -> None:
    """Force files and their folders to the disk. Together they cost about one wait."""
    files = [folder / key for key in keys]
    folders = {above for file in files for above in file.parents if above.is_relative_to(folder)}
    # Windows cannot open a folder, and flushes only what is open for writing.
    for path in [*files, *folders] if os.name == "posix" else files:
        descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
