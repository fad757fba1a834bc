"""Failures of storage: trying again where they may pass, and naming the place where not."""

import contextlib
import errno
import re
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from bnsp_dask.errors import BnspError, UnavailableError

Answer = TypeVar("Answer")

PAUSES = (0.2, 1.0, 4.0)  # seconds, before each further try
_LASTING = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.ENAMETOOLONG)


def retried(attempt: Callable[[], Answer], place: str, verb: str) -> Answer:
    """Do something to a place, which must bear being done twice."""
    with explained(place, verb):
        for pause in PAUSES:
            try:
                return attempt()
            except Exception as error:
                if not _may_pass(error):
                    raise
            time.sleep(pause)
        return attempt()


@contextlib.contextmanager
def explained(place: str, verb: str) -> Iterator[None]:
    """Turn a failure of storage into an error that names the place. A bug stays what it is."""
    try:
        yield
    except Exception as error:
        if not _is_of_storage(error):
            raise
        reason = str(getattr(error, "strerror", None) or error).rstrip(".")
        if isinstance(error, PermissionError | NotADirectoryError) and not _has_expired(error):
            raise BnspError(f"{place} cannot be {verb}: {reason}.") from None
        raise UnavailableError(
            f"{place} cannot be {verb}: {reason}. "
            "When that is mended, run the same command again to resume."
        ) from None


def _is_of_storage(error: Exception) -> bool:
    """Each provider's library has errors of its own. Python's, Zarr's and ours are not theirs."""
    origin = type(error).__module__.partition(".")[0]
    return isinstance(error, OSError) or origin not in ("builtins", "zarr", "bnsp_dask")


def _has_expired(error: Exception) -> bool:
    """Whether credentials have run out, which S3's library gives as a lack of permission."""
    return not getattr(error, "errno", None) and bool(re.search("[Ee]xpired", str(error)))


def _may_pass(error: Exception) -> bool:
    of_the_path = PermissionError | NotADirectoryError | IsADirectoryError | FileExistsError
    lasting = isinstance(error, of_the_path) or getattr(error, "errno", None) in _LASTING
    return _is_of_storage(error) and not lasting
