"""The atlas region of each voxel."""

from collections.abc import Mapping

import numpy as np
from nibabel.affines import apply_affine
from numpy.typing import NDArray
from scipy.ndimage import map_coordinates

from bnsp_dask.errors import BnspError, listing
from bnsp_dask.io.keys import fold_name
from bnsp_dask.io.lookup_tables import read_lookup_table
from bnsp_dask.io.tables import TableLike, read_table
from bnsp_dask.io.text import to_number
from bnsp_dask.io.volumes import Volume

UNLABELLED = "unlabelled"
_VALUE_COLUMNS = ("index", "id", "value", "roi_label", "roi_index")
_NAME_COLUMNS = ("name", "label", "roi_name", "label_name")


def read_region_names(labels: TableLike) -> dict[int, str]:
    """Each region's name by its label value. Names that repeat get their hemisphere."""
    if (of_tool := read_lookup_table(labels, _VALUE_COLUMNS)) is not None:
        return of_tool
    table = read_table(
        labels,
        _VALUE_COLUMNS,
        only=lambda column: fold_name(column) in (*_NAME_COLUMNS, "hemisphere"),
        words=["NA"],
    )
    table = table.rename(columns=fold_name)
    column = next((name for name in _NAME_COLUMNS if name in table), None)
    numbers = map(to_number, table.index)
    values = [int(number) for number in numbers if number is not None and number.is_integer()]
    if column is None or len(values) < len(table) or table[column].isna().any():
        raise BnspError(
            "Each row of the atlas labels needs a whole number as its index, and a name."
        )
    names = table[column].astype(str)
    if "hemisphere" in table:
        sided = names.duplicated(keep=False) & table["hemisphere"].notna()
        names = names.mask(sided, names + " " + table["hemisphere"].astype(str))
    return dict(zip(values, names, strict=True))


def regions_at(
    atlas: Volume, names: Mapping[int, str] | None, millimetres: NDArray[np.float64]
) -> NDArray[np.object_]:
    """Name the region at each point, from the nearest atlas voxel, so any grid will do."""
    labels = np.nan_to_num(atlas.values)
    # Labels that were saved as scaled integers are only near to whole numbers.
    if not np.allclose(labels, labels.round(), rtol=0, atol=1e-3 + min(atlas.rounding, 0.25)):
        raise BnspError("The atlas must hold whole numbers, one label for each region.")
    index = apply_affine(np.linalg.inv(atlas.grid.affine), millimetres).T
    found = map_coordinates(labels.round(), index, order=0, mode="grid-constant").astype(int)
    values, positions = np.unique(found, return_inverse=True)
    if not values.any():
        raise BnspError("The atlas labels none of the voxels. Is it in the images' space?")
    names = {value: str(value) for value in values} if names is None else names
    if unnamed := [value for value in values if value and value not in names]:
        present = {0, *np.unique(labels.round()).tolist()}
        unused = [f"{value} ({name})" for value, name in names.items() if value not in present]
        also = f", and the atlas has no voxel for the rows {listing(unused, 5)}" if unused else ""
        raise BnspError(
            f"The atlas labels have no row for the values {listing(unnamed)}{also}. Rows are "
            "matched by value, not by position. Is the table this atlas's?"
        )
    return np.array([names[value] if value else UNLABELLED for value in values], object)[positions]
