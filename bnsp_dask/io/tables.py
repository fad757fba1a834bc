"""Tables with a header and one column that names the rows, as people and programs save them."""

import io
import logging
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from bnsp_dask.arrays import Integers
from bnsp_dask.errors import BnspError, listing, refuse_if_any
from bnsp_dask.io.codes import codes_for, without_codes
from bnsp_dask.io.columns import (
    Column,
    category_order,
    cell_as_text,
    describe_unread,
    holds_numbers,
    read_column,
    read_series,
    unread_cells,
)
from bnsp_dask.io.delimited import read_cells, wanted_columns
from bnsp_dask.io.keys import Keys
from bnsp_dask.io.levels import in_order, respelled
from bnsp_dask.io.paths import require_readable
from bnsp_dask.io.sidecars import Levels, read_levels
from bnsp_dask.io.text import is_missing, is_spreadsheet_error, open_text, trimmed
from bnsp_dask.io.workbooks import sheet_as_text
from bnsp_dask.storage.location import PathLike

logger = logging.getLogger(__name__)

TableLike: TypeAlias = PathLike | pd.DataFrame


class Table(NamedTuple):
    """A table's rows in its own order, indexed by their key as text. A key may repeat."""

    frame: pd.DataFrame  # with columns as `io.columns` describes them
    origin: str
    header: list[str]  # also of the columns that were not read
    key: str
    lines: Integers

    def require_distinct_columns(self, read: Callable[[str], bool]) -> None:
        """Refuse a repeated name among the columns to read, where none can be done without."""
        if repeated := [
            name for name, n in Counter(self.header).items() if n > 1 and name and read(name)
        ]:
            raise BnspError(f"{self.origin} has more than one column named {listing(repeated)}.")

    def require_unique(self) -> None:
        if len(repeated := self.frame.index[self.frame.index.duplicated()].unique()):
            raise BnspError(f"{self.origin} has more than one row for {listing(repeated)}.")


class TableReader(NamedTuple):
    """Reads files and data frames, with the options that say what their cells mean."""

    keys: Keys
    only: Callable[[str], bool] = lambda name: True  # the columns to read
    text: Callable[[str], bool] = lambda name: False  # those that are text, whatever they hold
    missing: Sequence[str] = ()
    words: Collection[str] = ()  # marks for missing that are names here, as the region NA is
    paths: str | None = None  # a column to keep as it is written; it may be the key too

    def __call__(self, table: TableLike) -> Table:
        if isinstance(table, pd.DataFrame):
            return self._of_frame(table)
        if not isinstance(table, str | os.PathLike):
            raise BnspError(
                f"A table is a path or a pandas data frame, not a {type(table).__name__}."
            )
        path, origin = Path(table).expanduser(), str(table)
        require_readable([path])
        if path.suffix.lower() == ".xlsx":
            sheet = io.StringIO(sheet_as_text(path, self.keys), newline=None)
            cells = read_cells(sheet, 0, origin, self.keys, self.only)
        else:
            with open_text(path) as file:
                cells = read_cells(file, path.stat().st_size, origin, self.keys, self.only)
        header, described, columns = cells.header, read_levels(path), {}
        names = list(map(trimmed, cells.columns[header.key].to_pylist()))
        for name in [name for name in cells.columns if name != header.key or name == self.paths]:
            written = cells.columns.pop(name)  # so that its memory is freed
            if name == self.paths:
                columns[name] = _paths(written.to_pylist())
            else:
                levels = described.get(name, Levels({}))
                as_text = self.text(name) or levels.cover(written, name)
                codes = codes_for(name, self.missing)
                columns[name] = read_column(
                    written, header.delimiter, as_text, codes, {*levels.kept, *self.words}
                )
        exact = [name for name, each in described.items() if each.differ_by_case]
        missing = [f"{name}={code}" for name, each in described.items() for code in each.missing]
        frame = self._replace(missing=[*self.missing, *missing])._frame(
            columns, names, origin, exact
        )
        return _checked(Table(frame, origin, header.names, header.key, cells.lines))

    def _of_frame(self, given: pd.DataFrame) -> Table:
        given = given.reset_index() if given.index.nlevels > 1 else given
        origin, index = "the data frame", given.index
        given = given.set_axis([trimmed(str(name)) for name in given.columns], axis="columns")
        header = list(given.columns)
        # The index names the rows if it is called so, or if no column does and it is no numbering.
        label = None if index.name is None or str(index.name) in header else str(index.name)
        found = self.keys.find([*header, *filter(None, [label])], origin)
        if not found and index.name is None and pd.api.types.is_numeric_dtype(index):
            raise BnspError(self.keys.absent_from(origin))
        if len(given) == 0:
            raise BnspError(f"{origin} has a header but no rows.")
        key = found or self.keys.name
        wanted = wanted_columns(header, key, self.only, origin)
        names = list(map(cell_as_text, given[key] if key in header else index))
        columns = {
            name: _paths(["" if pd.isna(cell) else str(cell) for cell in given[name]])
            if name == self.paths
            else read_series(given[name], self.text(name), codes_for(name, self.missing))
            for name in wanted
            if name != key or name == self.paths
        }
        orders = {
            name: category_order(given[name])
            for name in given.select_dtypes("category").columns
            if name in columns and name != self.paths
        }
        frame = self._frame(columns, names, origin, orders)
        for name, order in orders.items():
            frame[name] = in_order(frame[name], order)
        return _checked(Table(frame, origin, header, key, np.arange(len(frame)) + 2))

    def _frame(
        self, columns: dict[str, Column], names: list[str], origin: str, exact: Collection[str] = ()
    ) -> pd.DataFrame:
        """Make the codes missing, give levels one spelling unless `exact`, and note the changes."""
        index, values, notes = pd.Index(names, dtype=object), {}, defaultdict(list)
        for name, (cells, bounds) in columns.items():
            values[name] = read = pd.Series(cells, index, cells.dtype, copy=False)
            if name == self.paths:
                continue
            values[name] = without_codes(read, codes_for(name, self.missing))
            if values[name] is not read and (count := read.count() - values[name].count()):
                notes["codes are read as missing"].append(f"{name} ({count})")
            if bounds:
                notes["a bound is read as its number"].append(f"{name} ({listing(bounds, 3)})")
            if name not in exact and not holds_numbers(read):
                values[name], changes = respelled(values[name])
                notes["spellings are read as one level"] += [f"{name} {each}" for each in changes]
        for note, where in notes.items():
            if where:
                logger.warning("In %s, %s: %s.", origin, note, listing(where))
        return pd.DataFrame(values, index)


def _paths(cells: list[str]) -> Column:
    return Column(np.array([None if is_missing(c.strip()) else c.strip() for c in cells], object))


def _checked(table: Table) -> Table:
    refuse_if_any(
        (
            f"line {line}" + (f": {name}" if name else "")
            for line, name in zip(table.lines, table.frame.index, strict=True)
            if not name or is_spreadsheet_error(name)
        ),
        f"Some rows of {table.origin} have no {table.key}:",
    )
    return table


def read_table(
    table: TableLike,
    keys: Sequence[str],
    only: Callable[[str], bool] = lambda name: True,
    words: Collection[str] = (),
) -> pd.DataFrame:
    """Read a table whose every cell counts, indexed by the first of `keys`, or by one of the rest.

    A column is numbers, with NaN for missing, or text. Those that fail `only` are not read.
    """
    read = TableReader(Keys.preferring(*keys), only, words=words)(table)
    read.require_distinct_columns(only)
    read.require_unique()
    by_line = read.frame.set_axis([f"line {line}" for line in read.lines])
    refuse_if_any(
        (
            describe_unread(name, cells, remedies=False)
            for name in by_line
            if len(cells := unread_cells(by_line[name]))
        ),
        f"Some cells of {read.origin} cannot be read:",
    )
    return read.frame
