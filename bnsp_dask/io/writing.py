"""Tables and file names that are safe to hand to a spreadsheet and a file system."""

import re
from collections.abc import Iterable

import pandas as pd


def as_tsv(table: pd.DataFrame) -> bytes:
    """Write a table as text, with no cell or heading that a spreadsheet would run."""
    inert = table.map(_inert).rename(columns=_inert)
    return inert.to_csv(sep="\t", index=False, na_rep="n/a", float_format="%.8g").encode()


def _inert(cell: object) -> object:
    """Quote text that starts like a formula, which a spreadsheet would run."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@")) else cell


def file_labels(names: Iterable[str]) -> dict[str, str]:
    """For each name, a BIDS label of letters and digits that no other name has, in any case."""
    labels: dict[str, str] = {}
    taken: set[str] = set()
    for name in names:
        label = stem = re.sub(r"[\W_]", "", name)[:50] or "unnamed"
        repeat = 1
        while label.casefold() in taken:
            repeat += 1
            label = f"{stem}v{repeat}"
        taken.add(label.casefold())
        labels[name] = label
    return labels
