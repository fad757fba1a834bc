"""Which hemisphere a file is of. A fault's message continues a sentence on the file."""

import re
from pathlib import Path
from typing import Any

from bnsp_dask.errors import BnspError

SIDES = ("left", "right")
ANATOMY = "AnatomicalStructurePrimary"  # GIFTI's key, with values like CortexLeft
# From the surest mark down, since the later ones may be words of a task or a contrast.
_MARKS = [
    re.compile(pattern)
    for pattern in (
        r"(?i)(?<=hemi-)([lr])(h|eft|ight)?(?![a-z0-9])",
        r"(?i)(?<![a-z0-9])([lr])h(?![a-z0-9])",
        r"(?<![^._])([LR])(?=[._])",
        r"(?i)(?<![^._])(l(?=eft)|r(?=ight))(eft|ight)(?=[._]|$)",
    )
]


def side_in_name(path: Path) -> str | None:
    """Read the side from a file's name or else, if it is just that, from a folder's."""
    for mark in _MARKS:
        if len(letters := {found[1].lower() for found in mark.finditer(path.name)}) > 1:
            raise BnspError("has both hemispheres in its name")
        if letters:
            return SIDES["r" in letters]
    folders = (folder.name.lower() for folder in path.parents[:3])
    return next((SIDES[name[0] == "r"] for name in folders if name in ("lh", "rh")), None)


def without_side(path: Path) -> str:
    """Give a file's name without its mark of a side, so that a pair's are the same."""
    return next((mark.sub("", path.name) for mark in _MARKS if mark.search(path.name)), "")


def gifti_entry(image: Any, key: str) -> str:
    """Look a key up in a GIFTI's metadata, or in its first array's."""
    holders = (image.meta, *(array.meta for array in image.darrays[:1]))
    return next((str(holder[key]) for holder in holders if holder.get(key)), "")


def agreed_side(path: Path, anatomy: str = "") -> str | None:
    """Give the side that a file's name and its metadata tell, and refuse them if they differ."""
    named = side_in_name(path)
    stated = next((side for side in SIDES if anatomy.lower().endswith(side)), None)
    if named and stated and named != stated:
        raise BnspError(f"is named as the {named} hemisphere, but its metadata say {anatomy}")
    return named or stated
