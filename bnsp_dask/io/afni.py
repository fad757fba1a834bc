"""What an AFNI header says of its space. A fault's message continues a sentence on the file."""

from pathlib import Path

import numpy as np
from nibabel.brikhead import AFNIImage, parse_AFNI_header

from bnsp_dask.errors import BnspError

# Where an axis points, for each code in ORIENT_SPECIFIC: left, right, front, back, up, down.
_DIRECTIONS = np.array([[-1, 0, 0], [1, 0, 0], [0, 1, 0], [0, -1, 0], [0, 0, 1], [0, 0, -1]])
_CONVERT = "Convert it with 3dAFNItoNIFTI"


def check_dataset(path: Path) -> None:
    """Refuse half of a pair, and the whole datasets that nibabel cannot read."""
    files = AFNIImage.filespec_to_file_map(path)
    header, bricks = (Path(files[part].filename) for part in ("header", "image"))
    for part in (header, bricks):
        if not part.exists():
            raise BnspError(f"is half of an AFNI dataset: {part.name} is not beside it")
    attributes = parse_AFNI_header(str(header))
    if len(np.unique(attributes["BRICK_TYPES"])) > 1:
        raise BnspError(f"is an AFNI dataset with sub-bricks of several types. {_CONVERT}")
    if "IJK_TO_DICOM_REAL" not in attributes:
        raise BnspError(
            f"is an AFNI dataset with no IJK_TO_DICOM_REAL, so it is old or cut short. {_CONVERT}"
        )


def space_code(image: AFNIImage) -> int:
    """Give NIfTI's code for a dataset's space, and refuse one that has two orientations."""
    attributes = image.header.info
    # Nibabel's affine is the oblique one, which AFNI keeps apart from the axes that it shows.
    shown = _DIRECTIONS[attributes["ORIENT_SPECIFIC"][:3]]
    if (np.diag(shown @ image.affine[:3, :3]) <= 0).any():
        raise BnspError(
            "has an ORIENT_SPECIFIC and an IJK_TO_DICOM_REAL that disagree on its orientation. "
            "If AFNI shows it the right way round, run 3drefit -deoblique"
        )
    view = attributes["SCENE_DATA"][0]
    if view < 2:
        return view + 1  # +orig is the scanner's, and +acpc is aligned
    template = attributes.get("TEMPLATE_SPACE", "TLRC")  # the view +tlrc stands for any template
    return 4 if template.startswith("MNI") else 3 if template.startswith(("TLRC", "TT_")) else 2
