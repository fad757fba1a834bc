"""Finding and opening the files of a set of genotypes, with errors that name the cause."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from pathlib import Path
from typing import TypeVar

from bnsp_dask.errors import BnspError, refuse_if_any
from bnsp_dask.io.paths import require_readable

Item = TypeVar("Item")


def companions(path: Path, *endings: str) -> list[Path]:
    """Find the files that go with this one. Each may be compressed, as PLINK 2 does, to .zst."""
    found = []
    for ending in endings:
        plain, compressed = path.with_suffix(ending), path.with_suffix(f"{ending}.zst")
        found.append(compressed if compressed.exists() and not plain.exists() else plain)
    refuse_if_any(
        (
            f"{each} is a link to a file that is not there" if each.is_symlink() else str(each)
            for each in found
            if not each.exists()
        ),
        f"{path} needs these files beside it:",
    )
    require_readable(found)
    return found


@contextmanager
def library_errors(path: Path, question: str = "is it whole?") -> Iterator[None]:
    """Blame the file for an error. Only a library's call goes inside, or our bugs would hide."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # cyvcf2 raises Exception itself
        raise BnspError(f"{path} cannot be read; {question} ({str(error).strip()})") from None


def library_items(path: Path, items: Iterable[Item]) -> Iterator[Item]:
    """Iterate over a library's reader. An error in the caller's loop does not pass through here."""
    with library_errors(path):
        yield from items


def split_lines(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Give the number and the words of each line that has any, holding one line at a time."""
    import pyarrow

    with library_errors(path):
        stream = pyarrow.input_stream(path)  # decompresses, if the ending says so
    with TextIOWrapper(stream, encoding="utf-8-sig") as text:
        for number, line in enumerate(library_items(path, text), 1):
            if words := line.split():
                yield number, words


def malformed(path: Path, line: int, fault: str) -> BnspError:
    """Make the error for a line that is not as its format requires."""
    return BnspError(f"Line {line} of {path} {fault}; is the file whole?")
