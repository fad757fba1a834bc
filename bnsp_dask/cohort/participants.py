"""The participants' columns in a cohort store."""

import re

import pandas as pd

from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.location import Location
from bnsp_dask.storage.opening import open_store
from bnsp_dask.storage.variables import Variable

PARTICIPANTS = "participants"


def write_participants(draft: Draft, table: pd.DataFrame) -> list[Variable]:
    """Write a table indexed by subject. Missing numbers are NaN, and missing text is empty."""
    draft.put({"subject": table.index, f"{PARTICIPANTS}/subject": table.index})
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


def read_participants(location: Location) -> pd.DataFrame:
    group = open_store(location.url, PARTICIPANTS).compute(scheduler="synchronous")
    columns = {
        values.attrs["description"]: (
            values.values if values.dtype.kind == "f" else [text or None for text in values.values]
        )
        for values in group.data_vars.values()
    }
    table = pd.DataFrame(columns, index=group["subject"].values.tolist())
    root = open_store(location.url)
    return table[root.attrs["columns"]].iloc[: root.sizes["subject"]]
