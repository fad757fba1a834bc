"""Telling values on a surface from a volume."""

import math
import re

NOT_A_VOLUME = "holds values on a surface, not a volume. Read it with bnsp ingest surfaces"
# GIFTI, SUMA, and FreeSurfer's own files, such as lh.thickness.
_NAME = re.compile(r".*\.(gii|gii\.gz|dset|annot)|(.*[._])?[lr]h\..*", re.IGNORECASE)
_ICOSAHEDRA = {10 * 4**order + 2 for order in range(3, 8)}  # fsaverage3 to fsaverage


def is_surface_name(name: str) -> bool:
    """Whether a file that has no volume format's ending is named like a surface's."""
    return bool(_NAME.fullmatch(name))


def is_surface_shape(shape: tuple[int, ...]) -> bool:
    """Whether three axes hold a list of vertices, in a line or folded to fit NIfTI's header."""
    size, longest = math.prod(shape), max(shape)
    if size in _ICOSAHEDRA and (shape[1:] == (1, 6) or shape == (42, 47, 83)):
        return True  # FreeSurfer's --reshape and --reshape3d
    return 1 in shape and longest**2 >= 100 * size  # no slice is 100 times as long as it is wide
