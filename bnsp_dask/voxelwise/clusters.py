"""Connected sets of significant voxels."""

import numpy as np
from scipy import ndimage

from bnsp_dask.arrays import Floats, Integers


def sides_of(significant: Integers, direction: Floats, split_signs: bool) -> Integers:
    return np.where((direction < 0) & split_signs, -1, 1) * significant


def label_clusters(index: Integers, sides: Integers, connectivity: int, least: int) -> Integers:
    """Numbers from 1, largest first, or 0. `sides` is 1 or -1 at significant voxels, else 0."""
    structure = ndimage.generate_binary_structure(3, {6: 1, 18: 2, 26: 3}[connectivity])
    labels = np.zeros(len(sides), int)
    for side in (1, -1):
        dense = np.zeros(index.max(axis=0) + 1, bool)
        dense[*index.T] = sides == side
        own = ndimage.label(dense, structure)[0][*index.T]
        labels[own > 0] = own[own > 0] + labels.max()
    sizes = np.bincount(labels)
    sizes[0] = 0
    order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes >= least)]
    numbers = np.zeros(len(sizes), int)
    numbers[order] = np.arange(1, len(order) + 1)
    return numbers[labels]
