"""Each subject's source of data, and whose it is."""

import contextlib
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import pandas as pd

from bnsp_dask.errors import BnspError, listing, named, refuse_if_any
from bnsp_dask.io.ids import bare, near_id, person_of, subject_of, unpadded
from bnsp_dask.io.participants import id_keys
from bnsp_dask.io.paths import find_file, find_files, local_copies, require_readable
from bnsp_dask.io.remote import is_url
from bnsp_dask.io.sessions import scan_label, session_in, session_of
from bnsp_dask.io.text import read_list
from bnsp_dask.storage.location import PathLike

logger = logging.getLogger(__name__)


SubjectList = PathLike | Sequence[str]


class Source(NamedTuple):
    """One subject's data: a file, a layer of a stacked file, or an object in memory."""

    subject: str
    content: Any
    layer: int | None = None
    partner: Path | None = None  # the right hemisphere's file, if `content` is the left one's
    url: str | None = None  # which `content` is a copy of

    @property
    def in_memory(self) -> bool:
        return not isinstance(self.content, PurePath)

    def __str__(self) -> str:
        if self.in_memory:
            return self.subject
        file = self.url or str(self.content)
        return file if self.layer is None else f"{self.subject} in {file}"


@contextlib.contextmanager
def on_this_machine(sources: Sequence[Source]) -> Iterator[list[Source]]:
    """Give the sources with their files on a disk, fetching those that are at URLs."""
    with local_copies(file for each in sources for file in (each.content, each.partner)) as copy:
        yield [
            each._replace(
                content=copy(each.content),
                partner=copy(each.partner),
                url=str(each.content) if is_url(each.content) else None,
            )
            for each in sources
        ]


def find_sources(
    patterns: Any,
    people: pd.Index,
    subjects: SubjectList | None,
    layers: Callable[[Path, Sequence[str] | None], list[Source] | None],
) -> list[Source]:
    """Find each subject's source among the files.

    `layers` splits a stack, or gives None for a file that is not one.
    """
    files, stacked, single = find_files(patterns, urls=True), [], []
    if isinstance(subjects, str | os.PathLike):
        subjects = read_subject_list(Path(subjects).expanduser(), people)
    if subjects is not None and len(files) > 1:
        raise BnspError(
            f"{named('subjects')} describes one stacked file, but there are {len(files)} files."
        )
    known = {bare(subject) for subject in people}
    for path in files:
        if len(files) > 1 and bare(subject_of(path, known)) in known:
            single.append(path)  # if it is faulty, it is named later with the other faulty ones
            continue
        with local_copies([path]) as copy:
            try:
                stack = layers(copy(path), None if subjects is None else list(map(str, subjects)))
            except BnspError as error:
                raise BnspError(f"{path} {error.marked}.") from None
        stacked += [each._replace(content=path) for each in stack or ()]
        single += [path] if stack is None else []
    return stacked + name_files(single, people)


def read_subject_list(path: Path, people: pd.Index) -> list[str]:
    """Read ids, one a line. A line may be a file name that holds the id, as in TBSS's lists."""
    require_readable([path])
    lines, known = read_list(path), {bare(subject) for subject in people}
    if lines and bare(lines[0]) not in known and id_keys().is_key(lines[0]):
        del lines[0]
    return [line if bare(line) in known else _scan_in(Path(line), known) for line in lines]


def _scan_in(path: Path, known: set[str]) -> str:
    return scan_label(person_of(subject_of(path, known)), session_in(path))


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
        Source(
            str(who), find_file(data, urls=True) if isinstance(data, str | os.PathLike) else data
        )
        for who, data in by_subject.items()
    ]


def name_files(files: Iterable[Path], people: pd.Index) -> list[Source]:
    """Give each file its subject. One who has no row is left for `identified` to refuse."""
    known = {bare(subject) for subject in people}
    return [Source(subject_of(path, known), path) for path in files]


def identified(sources: Sequence[Source], people: pd.Index) -> list[Source]:
    """Label each source with its person, as the table spells them, and with its session.

    That is the one in its id, or else in its path. A person who has no row is refused.
    """
    ids = table_ids((person_of(source.subject) for source in sources), people)
    _require_rows([each for each in sources if person_of(each.subject) not in ids], people)
    if padded := [bare(who) for who, spelled in ids.items() if bare(who) != bare(spelled)]:
        logger.warning(
            "Matched without their leading zeros (%d): %s.", len(padded), listing(padded)
        )
    return [
        source._replace(subject=scan_label(ids[person_of(source.subject)], _session(source)))
        for source in sources
    ]


def table_ids(given: Iterable[str], people: pd.Index) -> dict[str, str]:
    """Give the table's id for each of the given ones that it has."""
    known: dict[str | None, str] = {bare(who): who for who in people}
    found = {who: known.get(bare(who)) or known.get(unpadded(who)) for who in given}
    return {who: spelled for who, spelled in found.items() if spelled}


def _session(source: Source) -> str:
    return session_of(source.subject) or ("" if source.in_memory else session_in(source.content))


def _require_rows(unknown: list[Source], ids: pd.Index) -> None:
    faults = list(map(str, unknown))
    for at, source in enumerate(unknown[:5]):
        if near := near_id(person_of(source.subject), ids):
            faults[at] += f": is it {near}?"
    refuse_if_any(
        faults,
        f"Ids must be written alike in the data and in the participants table. If the table has "
        f"them in another column, name that in {named('id_column')}; files can also be listed in "
        f"{named('file_column')}. The table (ids like {listing(ids[:2])}) has no row for:",
    )
