"""What a report is made of. Every string is plain text, which the page escapes."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from bnsp_dask.errors import plural
from bnsp_dask.presentation.canvas import as_png

_LEAST_TAIL = 1e-6  # further out, a tail probability is only an extrapolation


class Picture(NamedTuple):
    caption: str
    png: str  # in base 64
    inches: float


class Table(NamedTuple):
    caption: str
    headings: list[str]
    numeric: list[bool]
    rows: list[list[str]]


class Section(NamedTuple):
    title: str
    blocks: Sequence[str | Picture | Table]  # a string is a paragraph


class Content(NamedTuple):
    title: str
    findings: list[str]
    accuracy: str  # the figures behind the verdict on convergence
    sections: list[Section]
    methods: str
    works: Mapping[str, str]  # those that the methods may cite, by author and year


def picture(figure: Figure, caption: str) -> Picture:
    """Render a figure for the page."""
    # With a palette, even 30 maps of pure noise fit in 20 MB.
    image, buffer = Image.open(io.BytesIO(as_png(figure))).convert("RGB"), io.BytesIO()
    image.quantize(method=Image.Quantize.MAXCOVERAGE).save(buffer, "png")
    return Picture(caption, base64.b64encode(buffer.getvalue()).decode(), figure.get_figwidth())


def table(frame: pd.DataFrame, headings: Mapping[str, str], caption: str, most: int = 30) -> Table:
    """Make a table of the first rows, of those columns in `headings` that the frame has."""
    shown = frame[[name for name in headings if name in frame]][:most]
    if len(frame) > most:
        caption += f" These are the first {most} of {len(frame):,} rows."
    return Table(
        caption,
        [headings[name] for name in shown],
        [dtype.kind in "iuf" for dtype in shown.dtypes],
        [[_cell(*cell) for cell in row.items()] for row in shown.to_dict("records")],
    )


def _cell(column: str, value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, str):
        return value
    if column in ("qvalue", "term_qvalue", "p") and value < _LEAST_TAIL:
        return f"< {_LEAST_TAIL:g}"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value + 0:.3g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun if count == 1 else plural(noun)}"


def percent(share: float) -> str:
    return f"{100 * share:.3g}%"
