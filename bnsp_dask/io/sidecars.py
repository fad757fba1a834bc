"""The levels that a BIDS table's JSON file describes, as participants.json does."""

import json
import logging
import re
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from bnsp_dask.errors import BnspError, listing
from bnsp_dask.io.paths import require_readable, sidecar_of
from bnsp_dask.io.text import is_missing, read_text, to_number, trimmed

logger = logging.getLogger(__name__)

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

    @property
    def differ_by_case(self) -> bool:
        return len({code.casefold() for code in self.kept}) < len(self.kept)

    def cover(self, cells: pa.ChunkedArray, name: str) -> bool:
        """Whether most of a column's values are described, and not only the anchors of a scale."""
        codes = {to_number(code) if to_number(code) is not None else code for code in self.meanings}
        if not self.kept:
            return False
        distinct = set(map(trimmed, cells.unique().to_pylist())) - set(self.missing)
        filled = {cell for cell in distinct if not is_missing(cell) or cell in self.kept}
        others = sorted(cell for cell in filled if codes.isdisjoint((cell, to_number(cell))))
        if 2 * len(others) >= len(filled):
            return False
        if others:
            logger.warning("These levels of %s are not described: %s.", name, listing(others))
        return True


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
