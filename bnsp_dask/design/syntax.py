"""Reading a condition or a contrast into a syntax tree, which is walked and never run."""

import ast
import re
import warnings

from bnsp_dask.errors import BnspError

_LONGEST, _MOST_NODES = 20_000, 400


def parse(text: str, names: str, fault: str) -> tuple[ast.expr, dict[str, str]]:
    """Parse text, in which the pattern `names` finds the names that Python could not read.

    Gives the tree, and the name behind each stand-in. A match with no group `name` stays as it is.
    """
    stand_ins: dict[str, str] = {}

    def stand_in(found: re.Match[str]) -> str:
        if found["name"] is None:
            return found[0]
        stand_ins[key := f"_name{len(stand_ins)}_"] = found["name"]
        return f" {key} "

    if len(text) > _LONGEST:
        raise BnspError(f"{fault} It may have up to {_LONGEST:,} characters.")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(f"({re.sub(names, stand_in, text)})", mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise BnspError(fault) from None
    if sum(not isinstance(node, ast.Constant) for node in ast.walk(tree)) > _MOST_NODES:
        raise BnspError(f"{fault} This one is too long.")
    return tree, stand_ins
