"""Contrasts between a categorical column's levels, such as `site[C] - site[B]`."""

import ast
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from bnsp_dask.arrays import Floats
from bnsp_dask.design.syntax import parse
from bnsp_dask.errors import BnspError, listing, named, suggestion


class Contrast(NamedTuple):
    name: str  # as it was typed
    column: str
    weights: Floats  # of the levels after the reference, whose own effect is zero

    def split(self, indicators: Floats) -> tuple[Floats, Floats]:
        """Recode the levels as a column whose coefficient is the contrast, and all the rest."""
        rest = np.linalg.svd(self.weights[None]).Vh[1:]
        along = self.weights / (self.weights @ self.weights)
        return indicators @ along[:, None], indicators @ rest.T


def read_contrast(text: str, levels: Mapping[str, list[str]]) -> Contrast:
    """Read a weighted sum of levels. `levels` has those of the model's categorical columns."""
    known = f"Its categorical columns are: {listing(levels) or 'none'}."
    fault = (
        f"{named('contrast', text)} is no contrast. It weighs the levels of one column of the "
        f"model, as in site[C] - site[B] or dx[AD] - (dx[CN] + dx[MCI]) / 2. {known} For a column "
        f"of numbers, pass {named('categorical')}."
    )
    names = "|".join(map(re.escape, sorted(levels, key=len, reverse=True)))
    pattern = rf"(?<!\w)(?P<name>(?:{names})\[[^\]]+\])"
    tree, stand_ins = parse(text.replace("\N{MINUS SIGN}", "-"), pattern, fault)
    chosen = {key: name[:-1].rpartition("[") for key, name in stand_ins.items()}
    if len(columns := {column for column, _, _ in chosen.values()}) != 1 or columns - set(levels):
        raise BnspError(fault)
    column, vectors = columns.pop(), {}
    for key, (_, _, level) in chosen.items():
        if (level := level.strip().strip("\"'")) not in levels[column]:
            raise BnspError(
                f"In {named('contrast', text)}, no fitted subject has the {column} {level!r}. "
                f"{suggestion(level, levels[column])}"
            )
        vectors[key] = np.array(levels[column]) == level
    with np.errstate(all="ignore"):
        weights = _weigh(tree, vectors, fault)
    size = np.abs(weights).sum()
    if not (np.isfinite(size) and abs(weights.sum()) < 1e-6 * size):
        raise BnspError(
            f"The weights in {named('contrast', text)} must add up to zero, and not all be zero, "
            f"as in {column}[{levels[column][1]}] - {column}[{levels[column][0]}]."
        )
    return Contrast(text, column, weights[1:])


def _weigh(node: ast.expr, vectors: Mapping[str, Floats], fault: str) -> Floats:
    """Give a weight for each level or, for a bare number, an array with no dimension."""
    match node:
        case ast.Name(name) if name in vectors:
            return vectors[name].astype(float)
        case ast.Constant(int() | float() as number) if abs(number) < 1e100:
            return np.array(float(number))
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return _weigh(operand, vectors, fault) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(left, op, right):
            a, b = _weigh(left, vectors, fault), _weigh(right, vectors, fault)
            if isinstance(op, ast.Add | ast.Sub) and a.ndim == b.ndim:
                return a + b if isinstance(op, ast.Add) else a - b
            if isinstance(op, ast.Mult) and not (a.ndim and b.ndim):
                return a * b
            if isinstance(op, ast.Div) and not b.ndim:
                return a / b
    raise BnspError(fault)
