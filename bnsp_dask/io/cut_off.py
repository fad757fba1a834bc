"""Signs that a text matrix or an edge list was cut off within its last line.

A fault's message continues a sentence on the file.
"""

import re

from bnsp_dask.errors import BnspError

_HALF_A_NUMBER = re.compile(r"[+-]|[+-]?[\d.,]+e[+-]?|n|n/|[+-]?in?", re.IGNORECASE)


def check_last_row(rows: list[list[str]]) -> None:
    """Refuse a last row that is shorter than the others, if those are alike."""
    others = rows[1:-1] or rows[:1]  # a header may lack the corner
    if len({len(row) for row in others}) > 1:
        return
    width = len(others[0]) if any(row[-1] for row in others) else len(others[0]) - 1
    if len(rows[-1]) < width:
        raise BnspError(
            f"is cut off within its last line, which has {len(rows[-1])} of {width} cells"
        )


def check_last_diagonal(rows: list[list[str]]) -> None:
    """Refuse a matrix with no final newline whose last cell is the start of a longer one."""
    last = rows[-1][-1]
    diagonal = {row[at] for at, row in enumerate(rows[:-1]) if at < len(row)}
    _refuse_if(len(diagonal) == 1 and _starts(last, diagonal.pop()), last)


def check_last_edge(rows: list[list[str]]) -> None:
    """Refuse an edge list with no final newline whose last weight is the start of a longer one."""
    a, b, last = rows[-1]
    weights = {(first, second): weight for first, second, weight in rows[:-1]}
    if (b, a) in weights and all(
        weights.get((second, first), weight) == weight
        for (first, second), weight in weights.items()
    ):
        _refuse_if(_starts(last, weights[b, a]), last)
    else:
        others = list(weights.values())
        _refuse_if((not last and all(others)) or _lacks_digits(last, others), last)


def _lacks_digits(last: str, others: list[str]) -> bool:
    """Whether the other weights have a fixed number of decimals, and the last has fewer."""
    formats = {_decimals(cell) for cell in others}
    # Unless zeros pad them, a few weights can be equally long by chance.
    padded = any(re.search(r"[.,]\d*0$|e", cell) for cell in others)
    fixed = len(formats) == 1 and len(others) >= (8 if padded else 50)
    return fixed and last[:1] not in "nN" and _starts(_decimals(last), formats.pop())


def _decimals(cell: str) -> str:
    """The form of what follows a number's whole part, such as .000e+00."""
    return re.sub(r"\d", "0", cell.lstrip("+-0123456789")).replace("-", "+")


def _starts(part: str, whole: str) -> bool:
    return part != whole and whole.startswith(part)


def _refuse_if(shortened: bool, last: str) -> None:
    if shortened or _HALF_A_NUMBER.fullmatch(last):
        raise BnspError(
            f"is cut off within its last line, which ends in {last!r}. If it is whole, end it "
            "with a newline"
        )
