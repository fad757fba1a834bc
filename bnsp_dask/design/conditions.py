"""Conditions that choose a subgroup, such as `motion < 0.2 and site != "B"`."""

import ast
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from bnsp_dask.design.syntax import parse
from bnsp_dask.errors import BnspError, named, suggestion
from bnsp_dask.io.levels import as_level, levels_of

_QUOTED = r""""[^"]*"|'[^']*'|`(?P<name>[^`]+)`"""
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_STRAIGHT = str.maketrans("\u201c\u201d\u2018\u2019", "\"\"''")  # as a word processor leaves them


class Condition:
    """Comparisons of columns, numbers and quoted levels, joined by and, or and not."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._fault = (
            f"{named('where', text)} is no condition. Compare with ==, !=, <, <=, >, >= or in, "
            'and join with and, or and not, as in: motion < 0.2 and site in ["A", "B"]. Put a '
            "column's name in `backticks` if it has spaces or signs."
        )
        straight = text if set(text) & set("\"'") else text.translate(_STRAIGHT)
        self._tree, self._stand_ins = parse(straight, _QUOTED, self._fault)
        if any(isinstance(node, ast.Call | ast.Attribute) for node in ast.walk(self._tree)):
            raise BnspError(self._fault)

    @property
    def columns(self) -> list[str]:
        names = (node.id for node in ast.walk(self._tree) if isinstance(node, ast.Name))
        return list(dict.fromkeys(self._stand_ins.get(name, name) for name in names))

    def holds(self, table: pd.DataFrame) -> pd.Series:
        """Give True, False, or NA where a missing value leaves it open."""
        return self._truth(self._tree, table)

    def _truth(self, node: ast.expr, table: pd.DataFrame) -> pd.Series:
        match node:
            case ast.BoolOp(op, values):
                join = operator.and_ if isinstance(op, ast.And) else operator.or_
                return functools.reduce(join, (self._truth(each, table) for each in values))
            case ast.UnaryOp(ast.Not(), operand):
                return ~self._truth(operand, table)
            case ast.Compare(left, ops, rights):
                links = zip([left, *rights], ops, rights, strict=False)
                return functools.reduce(operator.and_, (self._link(*each, table) for each in links))
        raise BnspError(self._fault)

    def _link(self, left: ast.expr, op: ast.cmpop, right: ast.expr, table: Any) -> pd.Series:
        if isinstance(op, ast.In | ast.NotIn):
            items = right.elts if isinstance(right, ast.List | ast.Tuple | ast.Set) else [right]
            equal = (self._link(left, ast.Eq(), item, table) for item in items)
            among = functools.reduce(operator.or_, equal, pd.Series(False, table.index, "boolean"))
            return among if isinstance(op, ast.In) else ~among
        a, b = self._value(left, table), self._value(right, table)
        if type(op) not in _OPERATORS or not any(isinstance(x, pd.Series) for x in (a, b)):
            raise BnspError(self._fault)
        if _is_text(a) or _is_text(b):
            a, b = _as_compared(a, b, op), _as_compared(b, a, op)
        return _OPERATORS[type(op)](a, b).astype("boolean").mask(pd.isna(a) | pd.isna(b))

    def _value(self, node: ast.expr, table: pd.DataFrame) -> Any:
        match node:
            case ast.Name(name):
                return table[self._stand_ins.get(name, name)]
            case ast.Constant(str() | bool() as text):
                return str(text)
            case ast.Constant(int() | float() as number) if abs(number) < 1e300:
                return np.float64(number)
            case ast.UnaryOp(ast.USub(), operand):
                return self._value(ast.BinOp(ast.Constant(0), ast.Sub(), operand), table)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                a, b = self._value(left, table), self._value(right, table)
                if not (_is_text(a) or _is_text(b)):
                    with np.errstate(all="ignore"):
                        return _OPERATORS[type(op)](a, b)
        raise BnspError(self._fault)


def _is_text(value: Any) -> bool:
    if isinstance(value, pd.Series):
        return not pd.api.types.is_numeric_dtype(value)
    return isinstance(value, str)


def _as_compared(value: Any, other: Any, op: ast.cmpop) -> Any:
    """Make one side of a comparison of levels into text. A misspelt level must not pass."""
    if isinstance(value, pd.Series):
        if not isinstance(op, ast.Eq | ast.NotEq):
            raise BnspError(f"In {named('where')}, levels compare only by ==, != and in.")
        return value.astype(object).map(as_level, "ignore")
    levels = list(map(as_level, levels_of(other)))
    level = as_level(value)
    same = [level] if level in levels else [x for x in levels if x.casefold() == level.casefold()]
    if len(same) != 1:
        raise BnspError(
            f"In {named('where')}, {other.name} is never {level!r}. {suggestion(level, levels)}"
        )
    return same[0]
