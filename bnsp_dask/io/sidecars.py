"""The levels that a BIDS table's JSON file describes, as participants.json does."""

import json
import re
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from bnsp_dask.errors import BnspError
from bnsp_dask.io.paths import require_readable, sidecar_of
from bnsp_dask.io.text import is_missing, read_text, to_number, trimmed

_NO_VALUE = re.compile(
    r"(n/?a|missing( data| value)?|unknown|no (data|answer|response)|(do not|don't) know"
    r"|not (available|applicable|known|reported|collected|recorded|assessed|answered)"
    r"|(refused?|declined?|prefer not)( to (answer|say))?)\.?",
    re.IGNORECASE,
)


class Levels(NamedTuple):
    meanings: dict[str, str]  # by code

    @property
    def missing(self) -> list[str]:
        """The codes that are described as no value."""
        return [code for code, meaning in self.meanings.items() if _NO_VALUE.fullmatch(meaning)]

    @property
    def kept(self) -> set[str]:
        """The other codes, but for BIDS's own mark for missing."""
        return self.meanings.keys() - {*self.missing, "n/a", ""}

    def cover(self, cells: pa.ChunkedArray) -> bool:
        """Whether nearly all cells are described. If few are, they are only a scale's anchors."""
        if not self.kept:
            return False
        codes = {*self.meanings, *map(to_number, self.meanings)} - {None}
        filled = [cell for cell in map(trimmed, cells.to_pylist()) if not is_missing(cell)]
        return sum(not codes.isdisjoint((c, to_number(c))) for c in filled) >= 0.95 * len(filled)


def read_levels(table: Path) -> dict[str, Levels]:
    """Read each column's `Levels` from the file beside a table, if there is one."""
    if (path := sidecar_of(table)) is None:
        return {}
    require_readable([path])
    try:
        described = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise BnspError(f"{path} describes {table.name}, but is not JSON: {error}.") from None
    return {
        trimmed(name): Levels({trimmed(code): _meaning(each) for code, each in levels.items()})
        for name, column in (described.items() if isinstance(described, dict) else ())
        if isinstance(column, dict) and isinstance(levels := column.get("Levels"), dict)
    }


def _meaning(level: object) -> str:
    return trimmed(str(level.get("Description", "") if isinstance(level, dict) else level))
