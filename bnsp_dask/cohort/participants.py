"""The participants' columns in a cohort store."""

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

from bnsp_dask.errors import listing
from bnsp_dask.io.columns import Unread, holds_numbers
from bnsp_dask.io.ids import person_of
from bnsp_dask.io.levels import in_order, level_orders
from bnsp_dask.io.sessions import SESSION_ID, scan_label
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.opening import Published
from bnsp_dask.storage.variables import PARTICIPANTS, Variable

_UNREAD = "'"  # before a cell, as in a spreadsheet: it is text, whatever it looks like


def write_participants(
    draft: Draft, table: pd.DataFrame, sessions: Sequence[str]
) -> list[Variable]:
    """Write a table indexed by scan. Missing numbers are NaN, and missing text is empty."""
    draft.put(dict.fromkeys(("subject", f"{PARTICIPANTS}/subject"), table.index))
    draft.put({"participant_id": list(map(person_of, table.index))})
    if any(sessions):
        draft.put({SESSION_ID: sessions})
    entries, taken = [], {"subject"}
    for number, column in enumerate(table.columns):
        # A name becomes a folder, perhaps on a disk that ignores case.
        usable = re.fullmatch(r"[^\W_][\w\- ]{0,99}", column) and column.casefold() not in taken
        name = column if usable else f"_column{number}"
        taken.add(name.casefold())
        numeric = pd.api.types.is_numeric_dtype(table[column])
        entry = Variable(
            f"{PARTICIPANTS}/{name}", ("subject",), "float64" if numeric else "str", column
        )
        draft.put_array(entry, table[column] if numeric else list(map(_as_text, table[column])))
        entries.append(entry)
    return entries


def _as_text(cell: Any) -> str:
    """Write a level, or a cell of a column of numbers in which some are unread."""
    if isinstance(cell, Unread):
        return _UNREAD + cell.text
    return "" if pd.isna(cell) else str(cell)


def _from_text(text: str) -> float | Unread:
    return Unread(text[1:]) if text.startswith(_UNREAD) else float(text or "nan")


def describe_columns(table: pd.DataFrame) -> dict[str, Any]:
    """Give the root attributes that say how to read a table's variables."""
    unread = [name for name in table if table[name].dtype == object and holds_numbers(table[name])]
    return {"columns": list(table), "level_orders": level_orders(table), "partly_read": unread}


def read_participants(store: Published) -> pd.DataFrame:
    """Read a cohort's table, in the order of its ids."""
    columns, attributes = {}, store.attributes
    for path in store.paths:
        if path.startswith(f"{PARTICIPANTS}/") and path != f"{PARTICIPANTS}/subject":
            values, name = store.read(path), store.documents[path]["attributes"]["description"]
            if values.dtype.kind == "f":
                columns[name] = pd.Series(values)
            elif name in attributes.get("partly_read", ()):
                columns[name] = pd.Series(map(_from_text, values), dtype=object)
            else:
                levels = pd.Series([text or None for text in values], dtype=object)
                columns[name] = in_order(levels, attributes.get("level_orders", {}).get(name, ()))
    subjects = store.read("subject").tolist()
    return pd.DataFrame(columns, range(len(subjects))).set_axis(subjects)[attributes["columns"]]


def read_scans(store: Published) -> dict[str, str]:
    """Give a cohort's labels, each with the one that it would have with its session."""
    labels = store.read("subject").tolist()
    if SESSION_ID not in store.paths:
        return dict(zip(labels, labels, strict=True))
    scans = map(scan_label, map(person_of, labels), store.read(SESSION_ID))
    return dict(zip(labels, scans, strict=True))


def text_columns(table: pd.DataFrame) -> list[str]:
    return [name for name in table if not holds_numbers(table[name])]


def differing_cells(table: pd.DataFrame, other: pd.DataFrame) -> list[str]:
    """Name the columns in which each subject's row differs, in tables of the same shape."""
    old, new = (each.astype(object).where(each.notna(), None).to_numpy() for each in (table, other))
    return [
        f"{who}: {listing(table.columns[row])}"
        for who, row in zip(table.index, old != new, strict=True)
        if row.any()
    ]
