"""A table in an Excel workbook."""

import csv
import io
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

from bnsp_dask.errors import BnspError, listing
from bnsp_dask.io.columns import UNCALCULATED
from bnsp_dask.io.keys import Keys

MOST_BYTES = 100_000_000  # unpacked: about three million cells, which openpyxl holds twice over


def sheet_as_text(path: Path, keys: Keys) -> str:
    """Read the one sheet with the best key in its header, as text with tabs between the cells."""
    import openpyxl  # slow to import

    try:
        stale = _is_stale(path)
        with warnings.catch_warnings(action="ignore"):
            values, formulae = (
                openpyxl.load_workbook(path, data_only=cached) for cached in (True, False)
            )
    except BnspError:
        raise
    except OSError as error:
        raise BnspError(f"{path} cannot be read: {error.strerror}.") from None
    except Exception:  # zip and XML libraries each have their own errors
        raise BnspError(f"{path} is not a whole xlsx workbook.") from None
    ranks = {sheet: _best_rank(sheet, keys) for sheet in values.worksheets}
    keyed = [
        sheet for sheet, rank in ranks.items() if rank == min(ranks.values()) <= len(keys.ranks)
    ]
    if len(keyed) > 1:
        names = listing(sheet.title for sheet in keyed)
        raise BnspError(f"{path} has several such sheets: {names}. Save one by itself.")
    text = io.StringIO()
    for sheet in keyed:
        csv.writer(text, delimiter="\t").writerows(_rows(sheet, formulae[sheet.title], stale))
    return text.getvalue()


def _best_rank(sheet: Any, keys: Keys) -> int:
    cells = [str(cell.value).strip() for row in sheet[1:20] for cell in row]
    fitting = (n for n, rank in enumerate(keys.ranks) if Keys([rank], keys.name).ranked(cells))
    return next(fitting, len(keys.ranks) + (keys.last_resort not in cells))


def _is_stale(path: Path) -> bool:
    """Whether the workbook asks to be calculated on opening, as those that programs write do.

    One that is too large is refused.
    """
    with zipfile.ZipFile(path) as archive:
        if (size := sum(part.file_size for part in archive.infolist())) > MOST_BYTES:
            raise BnspError(
                f"{path} unpacks to {size / 1e6:,.0f} MB, and the limit for a workbook is "
                f"{MOST_BYTES / 1e6:.0f} MB. Save the sheet as CSV."
            )
        # openpyxl reports this flag as set in every workbook that lacks it.
        return bool(re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml")))


def _rows(sheet: Any, formulae: Any, stale: bool) -> list[list[Any]]:
    rows = [list(row) for row in sheet.iter_rows(min_row=1, min_col=1, values_only=True)]
    for formula in (cell for row in formulae.iter_rows() for cell in row if cell.data_type == "f"):
        result = sheet[formula.coordinate]
        # openpyxl stores no result, and XlsxWriter stores zero.
        if result.data_type == "n" and (result.value is None or (stale and result.value == 0)):
            rows[formula.row - 1][formula.column - 1] = UNCALCULATED
    # A value that is merged down a column, such as a site, belongs to each of its rows.
    for merged in sheet.merged_cells.ranges:
        for row in rows[merged.min_row : merged.max_row]:
            row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
    return rows
