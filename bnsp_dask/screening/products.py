"""The one heavy step of a screen: each variant's largest correlation with any voxel."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.screening.calibration import half_squares

_VARIANTS, _VOXELS = 1024, 1024  # to a product, so that it is still in the cache when searched


class Peaks(NamedTuple):
    """Each array is on (variant)."""

    largest: Floats  # absolute correlation
    voxel: Integers
    log_total: Floats  # of exp(z² / 2) over the voxels; only of null variants

    @classmethod
    def none(cls, count: int) -> "Peaks":
        return cls(np.zeros(count, np.float32), np.full(count, -1), np.full(count, -np.inf))

    def add(self, other: "Peaks", among: slice = slice(None)) -> None:
        """Take in the peaks among some later voxels. Of ties, the first stands."""
        higher = other.largest > self.largest[among]
        np.copyto(self.largest[among], other.largest, where=higher)
        np.copyto(self.voxel[among], other.voxel, where=higher)
        self.log_total[among] = np.logaddexp(self.log_total[among], other.log_total)


def find_peaks(variants: Floats, strips: Iterable[tuple[Floats, Integers]], dof: int = 0) -> Peaks:
    """Search strips of unit vectors, each with its voxels' numbers. With `dof`, take the totals."""
    peaks, room = Peaks.none(len(variants)), np.empty(_VARIANTS * _VOXELS, np.float32)
    for vectors, numbers in strips:
        for first in range(0, len(vectors), _VOXELS):
            voxels = vectors[first : first + _VOXELS]
            for start in range(0, len(variants), _VARIANTS):
                some = variants[among := slice(start, start + _VARIANTS)]
                sizes = room[: len(some) * len(voxels)].reshape(len(some), -1)
                np.abs(np.matmul(some, voxels.T, out=sizes), out=sizes)
                at = sizes.argmax(axis=1)
                largest, log_total = sizes[np.arange(len(at)), at], np.full(len(at), -np.inf)
                if dof:
                    highest = half_squares(largest, dof)
                    totals = np.exp(half_squares(sizes, dof) - highest[:, None]).sum(axis=1)
                    log_total = highest + np.log(totals)
                peaks.add(Peaks(largest, numbers[first + at], log_total), among)
    return peaks
