"""The atlas region of each voxel."""

import numpy as np
import pandas as pd
from nibabel.affines import apply_affine
from numpy.typing import NDArray
from scipy.ndimage import map_coordinates

from bnsp_dask.errors import BnspError, listing
from bnsp_dask.io.tables import TableLike, read_table
from bnsp_dask.io.text import to_number
from bnsp_dask.io.volumes import Volume

UNLABELLED = "unlabelled"


def read_region_names(labels: TableLike) -> dict[float, str]:
    """Each region's name by its label value. Names that repeat get their hemisphere."""
    table = read_table(
        labels,
        ("index", "id", "value"),
        only=lambda column: column.casefold() in ("name", "label", "hemisphere"),
    )
    table = table.rename(columns=str.casefold)
    column = next((name for name in ("name", "label") if name in table), None)
    values = [to_number(value) for value in table.index]
    if column is None or None in values or table[column].isna().any():
        raise BnspError("Each row of the atlas labels needs a number as its index, and a name.")
    names = table[column].astype(str)
    if "hemisphere" in table:
        sided = names.duplicated(keep=False) & table["hemisphere"].notna()
        names = names.mask(sided, names + " " + table["hemisphere"].astype(str))
    return dict(zip(pd.Index(values), names, strict=True))


def regions_at(
    atlas: Volume, names: dict[float, str] | None, millimetres: NDArray[np.float64]
) -> NDArray[np.object_]:
    """Name the region at each point, from the nearest atlas voxel, so any grid will do."""
    labels = np.nan_to_num(atlas.values)
    if not np.allclose(labels, labels.round(), rtol=0, atol=1e-3):
        raise BnspError("The atlas must hold whole numbers, one label for each region.")
    index = apply_affine(np.linalg.inv(atlas.grid.affine), millimetres).T
    found = map_coordinates(labels.round(), index, order=0, mode="grid-constant").astype(int)
    values, positions = np.unique(found, return_inverse=True)
    if not values.any():
        raise BnspError("The atlas labels none of the voxels. Is it in the images' space?")
    names = {value: str(value) for value in values} if names is None else names
    if unnamed := [value for value in values if value and value not in names]:
        raise BnspError(f"The atlas labels have no row for the values {listing(unnamed)}.")
    return np.array([names[value] if value else UNLABELLED for value in values], object)[positions]
