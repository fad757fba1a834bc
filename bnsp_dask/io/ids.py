"""Subjects' ids, in tables and in paths."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from bnsp_dask.errors import BnspError

_BIDS_ENTITY = re.compile(r"(?<![A-Za-z0-9])sub-[A-Za-z0-9]+")


_OTHER_ENTITY = re.compile(
    r"(?<![a-z])(ses|session|run|visit|scan|echo|acq)[-_]?\d+", re.IGNORECASE
)


_WORD = re.compile(r"[^\W_]+")
# What SPM and CAT12 put before a name: letters for the steps, and c1 or p1 for the tissue.
_SPM_PREFIX = re.compile(r"^((s\d{0,2})?(m0?)?w?r?[cp][0-6]|(s\d{0,2})?[swmrua]+(?=[A-Z]|sub-))")
_NO_ID = re.compile(
    rf"{_OTHER_ENTITY.pattern}|(?<![a-z])(t[12]w?|mni\d*|[cz]?(ope|stat|on_)\d+|\d+mm)(?![a-z\d])",
    re.IGNORECASE,
)
_SESSION = re.compile(r"(?<=.)_ses-.+$")
_SURE_DIGITS = 4  # a number this long, in a path or a table, is no other id by chance


def person_of(scan: str) -> str:
    """Whose scan it is: `sub-01_ses-2` is `sub-01`'s, and a label with no session is its own."""
    return _SESSION.sub("", scan)


def named_subject(path: Path) -> str | None:
    """The id of the path's last BIDS entity."""
    entities = _BIDS_ENTITY.findall(str(path))
    return bare(entities[-1]) if entities else None


def as_id(cell: str) -> str:
    """An id as it was before a spreadsheet or pandas made 7 into 7.0."""
    return re.sub(r"^(\d+)\.0+$", r"\1", cell) if "." in cell else cell


def bare(subject: str) -> str:
    """A subject's id without its `sub-` prefix, for comparing ids."""
    return as_id(unicodedata.normalize("NFC", subject.strip()).removeprefix("sub-"))


def unpadded(subject: str) -> str | None:
    """A long numeric id without its leading zeros, as a spreadsheet leaves it."""
    digits = bare(subject).lstrip("0")
    return digits if digits.isdecimal() and len(digits) >= _SURE_DIGITS else None


def subject_of(path: Path, known: set[str]) -> str:
    """A file's subject: the nearest BIDS entity, or the one known id in its name or folders.

    Failing those, it is sought behind SPM's prefix, and then behind a long number's leading zeros.
    """
    path = Path(unicodedata.normalize("NFC", str(path)))
    if (found := _as_written(path, known)) is not None:
        return found
    plain = _SPM_PREFIX.sub("", path.name)
    if plain and (found := _as_written(path.parent / plain, known)) is not None:
        return found
    numbers = {
        word for word in _WORD.findall(f"{path.parent.name} {plain}") if unpadded(word) in known
    }
    return numbers.pop() if len(numbers) == 1 else path.name


def _as_written(path: Path, known: set[str]) -> str | None:
    if entity := _BIDS_ENTITY.search(path.name):
        # An id may run on past what BIDS allows, as in sub-01-a.
        longer = (found for found in _ids_in(path.name, known) if f"sub-{found}" in path.name)
        return max([entity.group(), *(f"sub-{found}" for found in longer)], key=len)
    folders = [folder.name for folder in path.parents]
    if entities := [name for name in folders if _BIDS_ENTITY.match(name)]:
        return _as_written(Path(entities[0]), known)
    name = _OTHER_ENTITY.sub("", path.name)
    # In 12_conn_2.csv, only the first number can be the id.
    numbers = [word for word in _WORD.findall(name) if word.isdecimal()]
    candidates = {id_ for id_ in _ids_in(name, known) if not id_.isdecimal() or id_ == numbers[0]}
    candidates |= known.intersection(folders)
    if len(candidates) > 1:
        raise BnspError(
            f"{path} could be {' or '.join(sorted(candidates))}. Put sub-<id> in the file's name."
        )
    return candidates.pop() if candidates else None


def _ids_in(name: str, known: set[str]) -> set[str]:
    """Known ids that stand in a name as whole words, and are not part of a longer one."""
    words = list(_WORD.finditer(name))
    spans = [
        (first.start(), last.end())
        for position, first in enumerate(words)
        for last in words[position:]
        if name[first.start() : last.end()] in known
    ]
    return {
        name[start:end]
        for start, end in spans
        if sum(outer[0] <= start and end <= outer[1] for outer in spans) == 1
    }


def near_id(subject: str, known: Iterable[str]) -> str | None:
    """The known id that an unknown one, or a file's name, most likely means."""

    def core(text: str) -> str:
        return re.sub(r"[\W_]|(?<!\d)0+(?=\d)", "", bare(text).casefold())

    wanted, words = core(subject), set(map(core, _WORD.findall(subject)))
    cores = {core(who): who for who in known}
    within = (each for each in cores if len(each) > 2 and each in wanted and not each.isdecimal())
    near = [
        *words.intersection(cores),
        *(each for each in within if not re.search(rf"{each}\d", wanted)),
    ]
    return cores.get(wanted) or (cores[max(sorted(near), key=len)] if near else None)


def id_from_path(path: str) -> str:
    """Name a subject by their file alone, so that no other file, and no append, can change it.

    That is its BIDS entity, or else the last part of the path that has a digit in it, and is no
    usual word such as T1 or ses-1. Failing both, it is the whole path.
    """
    if entity := named_subject(Path(path)):
        return f"sub-{entity}"
    stem = re.sub(r"\.\w+$", "", path.removesuffix(".gz"))
    parts = (part for part in Path(stem).parts[::-1] if re.search(r"\d", _NO_ID.sub("", part)))
    return next(parts, stem)
