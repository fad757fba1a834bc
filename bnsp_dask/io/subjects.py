"""Each subject's source of data, joined to the participants table by id."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from bnsp_dask.errors import BnspError, listing, named, refuse_if_any
from bnsp_dask.io.ids import bare, near_id, subject_of, unpadded
from bnsp_dask.io.participants import id_keys
from bnsp_dask.io.paths import find_file, find_files, require_readable
from bnsp_dask.io.text import read_list
from bnsp_dask.storage.location import PathLike

logger = logging.getLogger(__name__)


SubjectList = PathLike | Sequence[str]


class Source(NamedTuple):
    """One subject's data: a file, a layer of a stacked file, or an object in memory."""

    subject: str
    content: Any
    layer: int | None = None

    @property
    def in_memory(self) -> bool:
        return not isinstance(self.content, Path)

    def __str__(self) -> str:
        if self.in_memory:
            return self.subject
        return str(self.content) if self.layer is None else f"{self.subject} in {self.content}"


class Joined(NamedTuple):
    """Sources and their rows, sorted by id so that the order of rows and files cannot matter."""

    sources: list[Source]
    table: pd.DataFrame


def find_sources(
    patterns: Any,
    participants: pd.DataFrame,
    subjects: SubjectList | None,
    layers: Callable[[Path, Sequence[str] | None], list[Source] | None],
) -> list[Source]:
    """Find each subject's source among the files.

    `layers` splits a stack, or gives None for a file that is not one.
    """
    files, stacked, single = find_files(patterns), [], []
    if isinstance(subjects, str | os.PathLike):
        subjects = _read_subject_list(Path(subjects).expanduser(), participants)
    if subjects is not None and len(files) > 1:
        raise BnspError(
            f"{named('subjects')} describes one stacked file, but there are {len(files)} files."
        )
    known = {bare(subject) for subject in participants.index}
    for path in files:
        if len(files) > 1 and bare(subject_of(path, known)) in known:
            single.append(path)  # if it is faulty, it is named later with the other faulty ones
            continue
        try:
            stack = layers(path, None if subjects is None else list(map(str, subjects)))
        except BnspError as error:
            raise BnspError(f"{path} {error.marked}.") from None
        stacked += stack or []
        single += [path] if stack is None else []
    return stacked + name_files(single, participants)


def _read_subject_list(path: Path, participants: pd.DataFrame) -> list[str]:
    """Read ids, one a line. A line may be a file name that holds the id, as in TBSS's lists."""
    require_readable([path])
    lines, known = read_list(path), {bare(subject) for subject in participants.index}
    if lines and bare(lines[0]) not in known and id_keys().is_key(lines[0]):
        del lines[0]
    return [line if bare(line) in known else subject_of(Path(line), known) for line in lines]


def layer_sources(path: Path, count: int, subjects: Sequence[str] | None) -> list[Source]:
    """A source for each layer of a stack, which needs as many ids as layers."""
    if subjects is None:
        raise BnspError(
            f"holds {count} subjects and no ids; list them, in order, in {named('subjects')}"
        )
    if len(subjects) != count:
        raise BnspError(f"holds {count} subjects, but there are {len(subjects)} ids")
    return [Source(subject, path, layer) for layer, subject in enumerate(subjects)]


def as_sources(by_subject: Mapping[Any, Any]) -> list[Source]:
    """Sources from a dict of ids to paths, or to data in memory."""
    return [
        Source(str(subject), find_file(data) if isinstance(data, str | os.PathLike) else data)
        for subject, data in by_subject.items()
    ]


def name_files(files: Iterable[Path], participants: pd.DataFrame) -> list[Source]:
    """Give each file its subject. A file whose subject has no row is left for `join` to refuse."""
    known = {bare(subject) for subject in participants.index}
    return [Source(subject_of(path, known), path) for path in files]


def join(sources: Sequence[Source], participants: pd.DataFrame) -> Joined:
    """Match sources to the table's rows. Rows with no data are left out; the reverse is refused."""
    if not sources:
        raise BnspError("No subjects were given.")
    known = {bare(subject): subject for subject in participants.index}
    unknown = [source for source in sources if bare(source.subject) not in known]
    numbers = {bare(each.subject): unpadded(each.subject) for each in unknown}
    if padded := {who: known[digits] for who, digits in numbers.items() if digits in known}:
        logger.warning(
            "Matched without their leading zeros (%d): %s.", len(padded), listing(padded)
        )
    _require_rows(
        [each for each in unknown if bare(each.subject) not in padded], participants.index
    )
    rows = known | padded
    by_subject = _grouped((rows[bare(source.subject)], source) for source in sources)
    refuse_if_any(
        (f"{subject}: {listing(given)}" for subject, given in by_subject.items() if len(given) > 1),
        "Some subjects are given more than once:",
    )
    if left_out := sorted(known.values() - by_subject.keys()):
        logger.warning("Left out for having no data (%d): %s.", len(left_out), listing(left_out))
    subjects = sorted(by_subject)
    ordered = [by_subject[subject][0]._replace(subject=subject) for subject in subjects]
    first = ordered[0]
    example = "" if first.in_memory else f" {first.subject} is from {first.content}."
    logger.info("Matched (%d): %s.%s", len(ordered), listing(subjects, most=100), example)
    return Joined(ordered, participants.loc[subjects])


def _require_rows(unknown: list[Source], ids: pd.Index) -> None:
    faults = list(map(str, unknown))
    for at, source in enumerate(unknown[:5]):
        if near := near_id(source.subject, ids):
            faults[at] += f": is it {near}?"
    refuse_if_any(
        faults,
        f"Ids must be written alike in the data and in the participants table. If the table has "
        f"them in another column, name that in {named('id_column')}; files can also be listed in "
        f"{named('file_column')}. The table (ids like {listing(ids[:2])}) has no row for:",
    )


def _grouped(pairs: Iterable[tuple[str, Any]]) -> dict[str, list[Any]]:
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return dict(groups)
