"""A table in an Excel workbook."""

import csv
import io
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bnsp_dask.errors import BnspError, listing


def sheet_as_text(path: Path, is_key: Callable[[str], bool]) -> str:
    """Read the one sheet that has a key in its header, as text with tabs between the cells."""
    import openpyxl  # slow to import

    try:
        with warnings.catch_warnings(action="ignore"):
            values, formulae = (
                openpyxl.load_workbook(path, data_only=cached) for cached in (True, False)
            )
    except OSError as error:
        raise BnspError(f"{path} cannot be read: {error.strerror}.") from None
    except Exception:  # zip and XML libraries each have their own errors
        raise BnspError(f"{path} is not a whole xlsx workbook.") from None
    keyed = [
        sheet
        for sheet in values.worksheets
        if any(is_key(str(cell.value).strip()) for row in sheet[1:20] for cell in row)
    ]
    if len(keyed) > 1:
        names = listing(sheet.title for sheet in keyed)
        raise BnspError(f"{path} has several such sheets: {names}. Save one by itself.")
    text = io.StringIO()
    for sheet in keyed:
        csv.writer(text, delimiter="\t").writerows(_rows(path, sheet, formulae[sheet.title]))
    return text.getvalue()


def _rows(path: Path, sheet: Any, formulae: Any) -> list[list[Any]]:
    rows = [list(row) for row in sheet.iter_rows(min_row=1, min_col=1, values_only=True)]
    unknown = [
        cell.coordinate
        for row in formulae.iter_rows()
        for cell in row
        if cell.data_type == "f"
        and sheet[cell.coordinate].data_type == "n"
        and sheet[cell.coordinate].value is None
    ]
    if unknown:
        raise BnspError(
            f"{path} has formulae with no value, in {listing(unknown)}. Save it in Excel."
        )
    # A value that is merged down a column, such as a site, belongs to each of its rows.
    for merged in sheet.merged_cells.ranges:
        for row in rows[merged.min_row : merged.max_row]:
            row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
    return rows
