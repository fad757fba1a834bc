"""The look-up tables that atlases come with: lines with no header, or XML."""

import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from bnsp_dask.errors import BnspError, refuse_if_any
from bnsp_dask.io.keys import fold_name
from bnsp_dask.io.tables import TableLike
from bnsp_dask.io.text import DELIMITERS, read_text, split_rows, to_number

# Workbench puts a name on one line, and its value and colour on the next.
_WORKBENCH = re.compile(r"^(.*[^\d\s].*)\n(\d+)(?: +\d+){4} *$", re.MULTILINE)
_TRAILING_COLOUR = re.compile(r"(?:(.*?) )??((?:[\d.]+ ){2,}[\d.]+)")


def read_lookup_table(table: TableLike, keys: Sequence[str]) -> dict[int, str] | None:
    """Read a tool's names by their label values, in rising order.

    Gives None for any other table, such as one whose header has one of `keys`. Of several names
    for one value, which MRtrix uses to merge regions, the first is kept.
    """
    if not isinstance(table, str | os.PathLike):
        return None
    path = Path(table).expanduser()
    if path.suffix.lower() == ".xlsx":
        return None
    text = None if path.suffix.lower() == ".xml" else read_text(path)
    labels = _from_xml(path) if text is None else _from_lines(text, keys, path)
    return None if labels is None else dict(sorted(dict(reversed(labels)).items()))


def _from_xml(path: Path) -> list[tuple[int, str]]:
    """Read FSL's labels, or AAL's, which have elements for the index and the name."""
    try:
        atlas = ElementTree.parse(path)
    except (OSError, ElementTree.ParseError) as error:
        raise BnspError(f"{path} cannot be read as XML: {error}.") from None
    labels = [
        (
            label.get("index", label.findtext("index", "")).strip(),
            " ".join(label.findtext("name", label.text or "").split()),
        )
        for label in atlas.iterfind("data/label")
    ]
    if not labels or not all(index.isdecimal() and name for index, name in labels):
        raise BnspError(f"{path} is not an FSL atlas, in which each label has an index and a name.")
    # These index the volumes of a 4D image, and its summary image keeps 0 for no region.
    kind = atlas.findtext("header/type", "").strip().casefold()
    offset = 1 if kind.startswith(("probab", "statistic")) else 0
    return [(int(index) + offset, name) for index, name in labels]


def _from_lines(text: str, keys: Sequence[str], path: Path) -> list[tuple[int, str]] | None:
    """Read lines of a value and a name, under any title. Gives None if there is a header."""
    if 2 * len(pairs := _WORKBENCH.findall(text)) == len(text.strip().splitlines()) > 2:
        return [(int(value), name.strip()) for name, value in pairs]
    lines = {
        number: re.sub(r"(?<=\d)\s+#.*", "", line)
        for number, line in enumerate(text.splitlines(), 1)
        if line.strip(' \t,;"')
    }
    body = {number: line.strip() for number, line in lines.items() if not _is_comment(line)}
    body = dict(itertools.dropwhile(lambda item: not _starts_table(item[1]), body.items()))
    if not body or _has_header(lines, min(body), keys):
        return None
    delimiter = _delimiter(list(body.values()))
    rows = [_cells(line, delimiter) for line in body.values()]
    labels = _labels(rows, delimiter)
    refuse_if_any(
        (
            f"line {number}: {line[:60]!r}"
            for (number, line), label in zip(body.items(), labels, strict=True)
            if label is None
        ),
        f"{path} has no column named {keys[0]}, and is no look-up table either: some lines lack a "
        "whole number or a name.",
    )
    return [label for label in labels if label is not None]


def _is_comment(line: str) -> bool:
    return bool(re.match(r'\s*"?#(?!N/A|[A-Z/0]+!)', line))  # but for a spreadsheet's errors


def _starts_table(line: str) -> bool:
    """Whether a line starts with a value, or is AAL's short name, name and value."""
    return bool(re.match(r'"?\d+(\.0)?"?[\s,;]|[A-Z\d_]+\s+\S+\s+\d+$', line))


def _has_header(lines: dict[int, str], first: int, keys: Sequence[str]) -> bool:
    """Whether an early line names a key, or the one above the first row has as many cells."""
    above = max((number for number in lines if number < first), default=None)
    for mark, number in itertools.product(DELIMITERS, list(lines)[:20]):
        names, comment = _split(lines[number], mark), _is_comment(lines[number])
        aligned = len(names) == len(_split(lines[first], mark))
        has_key = not set(map(fold_name, names)).isdisjoint(keys)
        if has_key and not _starts_table(lines[number].strip()) and (aligned or not comment):
            return True
        if number == above and aligned and len(names) > 2 and any(names[1:]) and not comment:
            return True
    return False


def _delimiter(lines: list[str]) -> str:
    """The mark that follows the first cell of each line that has two, or else a space."""
    marks = {found[1] for line in lines if (found := re.match(r"[^\s,;]+ *([\t,; ])", line))}
    return marks.pop() if len(marks) == 1 else " "


def _split(line: str, delimiter: str) -> list[str]:
    rows = split_rows(line.expandtabs() if delimiter == " " else line, delimiter)
    return rows[0].cells if rows else []


def _cells(line: str, delimiter: str) -> list[str]:
    """A line's cells that hold anything. Tables with tabs may have spaces within a colour."""
    cells: list[str] = []
    for cell in _split(line, delimiter):
        colour = _TRAILING_COLOUR.fullmatch(cell)
        cells += [cell] if colour is None else [colour[1], *colour[2].split()]
    return [cell for cell in cells if cell]


def _labels(rows: list[list[str]], delimiter: str) -> list[tuple[int, str] | None]:
    """Find each row's value and name, by where the rows have numbers (n) and words (w)."""
    kinds = ["".join("w" if to_number(cell) is None else "n" for cell in row) for row in rows]

    def most_are(pattern: str) -> bool:
        return 2 * sum(bool(re.fullmatch(pattern, kind)) for kind in kinds) > len(kinds)

    if most_are("wwn"):  # AAL: short name, name, value
        return [_label(row[2:], row[1:2]) for row in rows]
    if most_are("n{4,}w.*"):  # ITK-SNAP and FSLeyes: value, colour, name
        start = 7 if most_are("n{7}.*") else 4
        return [_label(row[:1], row[start:]) for row in rows]
    if most_are("nwwn{4}"):  # MRtrix: value, short name, name, colour
        return [_label(row[:1], row[2:3]) if len(row) == 7 else None for row in rows]
    if not most_are("nw.*"):
        return [None] * len(rows)
    if delimiter != " ":  # value, name, and then a colour or a description
        return [_label(row[:1], row[1:2]) for row in rows]
    # Between spaces, a name runs up to the numbers that end every row.
    trailing = min(len(kind) - len(kind.rstrip("n")) for kind in kinds if "w" in kind)
    if trailing == 1 and len({tuple(row[1:-1]) for row in rows}) < len(rows):
        trailing = 0  # they are part of the names, as in Network 1
    return [_label(row[:1], row[1 : len(row) - trailing]) for row in rows]


def _label(value: list[str], name: list[str]) -> tuple[int, str] | None:
    number = to_number(" ".join(value))
    return (
        (int(number), " ".join(name)) if number is not None and number % 1 == 0 and name else None
    )
