"""The participants' columns in a cohort store."""

import re

import pandas as pd

from bnsp_dask.errors import listing
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.opening import Published
from bnsp_dask.storage.variables import PARTICIPANTS, Variable


def write_participants(draft: Draft, table: pd.DataFrame) -> list[Variable]:
    """Write a table indexed by subject. Missing numbers are NaN, and missing text is empty."""
    draft.put(dict.fromkeys(("subject", "participant_id", f"{PARTICIPANTS}/subject"), table.index))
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
        draft.put_array(entry, table[column] if numeric else table[column].fillna(""))
        entries.append(entry)
    return entries


def read_participants(store: Published) -> pd.DataFrame:
    """Read a cohort's table, in the order of its ids."""
    columns = {}
    for path in store.paths:
        if path.startswith(f"{PARTICIPANTS}/") and path != f"{PARTICIPANTS}/subject":
            values, name = store.read(path), store.documents[path]["attributes"]["description"]
            columns[name] = (
                values if values.dtype.kind == "f" else [text or None for text in values]
            )
    return pd.DataFrame(columns, store.read("subject").tolist())[store.attributes["columns"]]


def text_columns(table: pd.DataFrame) -> list[str]:
    return [name for name in table if not pd.api.types.is_numeric_dtype(table[name])]


def differing_cells(table: pd.DataFrame, other: pd.DataFrame) -> list[str]:
    """Name the columns in which each subject's row differs, in tables of the same shape."""
    old, new = (each.astype(object).where(each.notna(), None).to_numpy() for each in (table, other))
    return [
        f"{who}: {listing(table.columns[row])}"
        for who, row in zip(table.index, old != new, strict=True)
        if row.any()
    ]
