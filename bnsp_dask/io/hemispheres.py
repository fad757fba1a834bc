"""Which hemisphere a file is of. A fault's message continues a sentence on the file."""

import itertools
import re
from pathlib import Path
from typing import Any

from bnsp_dask.errors import BnspError

SIDES = ("left", "right")
ANATOMY = "AnatomicalStructurePrimary"  # GIFTI's key, with values like CortexLeft
# From the surest mark down, since the later ones may be words of a task or a contrast.
_MARKS = (
    [r"(?i)(?<=hemi-)([lr])(h|eft|ight)?(?![a-z0-9])"],
    [r"(?i)(?<![a-z0-9])([lr])h(?![a-z0-9])", r"(?<![^._])([LR])(?=[._])"],
    [r"(?i)(?<![^._])(l(?=eft)|r(?=ight))(eft|ight)(?=[._]|$)"],
)
_PAIRS = ({"l", "r"}, {"lh", "rh"})


def side_in_name(path: Path) -> str | None:
    """Read the side from a file's name or else, if it is just that, from a folder's.

    A name with marks of both, as in MOTOR_RH.L.func.gii, tells none.
    """
    for marks in _MARKS:
        if letters := {
            found[1].lower() for mark in marks for found in re.finditer(mark, path.name)
        }:
            return SIDES["r" in letters] if len(letters) == 1 else None
    folders = (folder.name.lower() for folder in path.parents[:3])
    return next((SIDES[name[0] == "r"] for name in folders if name in ("lh", "rh")), None)


def differ_beyond_side(left: Path, right: Path) -> bool:
    """Whether two paths tell their sides, and differ in something else too."""
    words = (re.findall(r"[^\W_]+", str(path).lower()) for path in (left, right))
    differing = {pair for pair in itertools.zip_longest(*words, fillvalue="") if len(set(pair)) > 1}
    others = {(a, b) for a, b in differing if {a, b} not in _PAIRS and a.replace(*SIDES) != b}
    return bool(others and side_in_name(left) and side_in_name(right))


def gifti_entry(image: Any, key: str) -> str:
    """Look a key up in a GIFTI's metadata, or in its first array's."""
    holders = (image.meta, *(array.meta for array in image.darrays[:1]))
    return next((str(holder[key]) for holder in holders if holder.get(key)), "")


def agreed_side(path: Path, anatomy: str, presumed: str | None) -> str:
    """Give the side that a file's name and its metadata tell, or else the presumed one."""
    named = side_in_name(path)
    stated = next((side for side in SIDES if anatomy.lower().endswith(side)), None)
    if named and stated and named != stated:
        raise BnspError(f"is named as the {named} hemisphere, but its metadata say {anatomy}")
    if (side := named or stated or presumed) is None:
        raise BnspError("does not tell its hemisphere. Put hemi-L or hemi-R in its name")
    return side
