"""A cohort's values as tasks read them: all the subjects, at a tile of the points."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from bnsp_dask.arrays import Floats, Integers, Mask
from bnsp_dask.cohort.opening import Cohort
from bnsp_dask.cohort.slices import read_points
from bnsp_dask.design.design import Design
from bnsp_dask.design.noise import MOST_POINTS
from bnsp_dask.design.robust import wild_values
from bnsp_dask.errors import BnspError, named
from bnsp_dask.spaces.zeros import Zeros, are_counts, has_spread, mark_gaps, zeros_adjoin
from bnsp_dask.storage.opening import Published
from bnsp_dask.storage.variables import CHUNKS, NARROWEST

_IN_A_TILE, _WIDEST = 2**23, 2**14  # values, and points
_SAMPLED_STRIPS = 8
COMMON_ZEROS = 0.25  # a share of the values


def tile_width(subjects: int) -> int:
    """Choose how many points a task reads: a power of two, set by the data alone."""
    return int(np.clip(2 ** np.floor(np.log2(_IN_A_TILE / subjects)), NARROWEST, _WIDEST))


def spans(whole: slice, width: int) -> list[slice]:
    return [slice(at, min(at + width, whole.stop)) for at in range(whole.start, whole.stop, width)]


@dataclass(frozen=True)
class CohortValues:
    """A cohort's values, for the subjects in a fit.

    They are cleaned a strip at a time. That is a tile or a result's block, whichever is narrower.
    """

    store: Published
    name: str  # of its variable
    used: Mask
    voxels: int
    zeros: Zeros
    checked: Mask  # of those subjects: whose noise and wild values count against them
    selection: Integers | None = None  # the voxels' places in the store, unless they are all

    @classmethod
    def of(cls, cohort: Cohort, design: Design, zeros: Zeros, weighs_scans: bool) -> Self:
        name, size, checked = cohort.space.values.name, cohort.space.size, ~design.kept
        return cls(
            cohort.store, name, design.rows, size, zeros, checked & weighs_scans, cohort.voxels
        )

    @property
    def tiles(self) -> list[slice]:
        return spans(slice(0, self.voxels), tile_width(len(self.used)))

    @property
    def blocks(self) -> list[slice]:
        return spans(slice(0, self.voxels), CHUNKS["voxel"])

    def strips(self, within: slice | None = None) -> list[slice]:
        width = min(tile_width(len(self.used)), CHUNKS["voxel"])
        return spans(within or slice(0, self.voxels), width)

    def some_strips(self, most: int) -> list[slice]:
        """Choose strips that are spread evenly over the voxels."""
        strips = self.strips()
        chosen = np.unique(((np.arange(most) + 0.5) * len(strips) / most).astype(int))
        return [strips[number] for number in chosen]

    def as_stored(self, strip: slice) -> Floats:
        values = read_points(self.store, self.name, self.selection, strip)
        values = values.astype(np.float32, copy=False)  # edges are stored in double precision
        return values if self.used.all() else values[self.used]

    def whole(self, strip: slice) -> Floats:
        """Read a strip, with NaN for all that is missing."""
        return self.cleaned(strip)[0]

    def cleaned(self, strip: slice) -> tuple[Floats, Integers]:
        """Read a strip without its gaps and wild values, and give each wild one's subject."""
        values = mark_gaps(self.as_stored(strip), self.zeros)
        if not self.checked.any():
            return values, np.zeros(0, int)
        (subjects, voxels), _ = wild_values(values)
        chosen = self.checked[subjects]
        values[subjects[chosen], voxels[chosen]] = np.nan
        return values, subjects[chosen]

    def require_clear_zeros(self) -> None:
        """Refuse to judge zeros voxel by voxel where that would take data for gaps."""
        if self.zeros == "by voxel":
            _require_rare_zeros(map(self.as_stored, self.some_strips(16)))

    def sample(self) -> Floats:
        """Read enough voxels, from all over, to measure the scans' noise on."""
        strips, parts = self.some_strips(_SAMPLED_STRIPS), []
        each = min(MOST_POINTS, max(_IN_A_TILE // 2 // len(self.checked), 128)) // len(strips)
        for values in map(self.whole, strips):
            usable = np.flatnonzero(np.isnan(values).mean(axis=0) < 0.5)
            parts.append(values[:, usable[:: -(-len(usable) // each) or 1]])
        return np.hstack(parts)


def _require_rare_zeros(blocks: Iterable[Floats]) -> None:
    """Refuse values in which zeros look like data, and yet would count as missing."""
    zeros, known, counts = 0, 0, True
    for block in blocks:
        adjoining = zeros_adjoin(block)
        # The fringe of a probability map has voxels with a few values, which are left unfitted.
        judged = has_spread(block) if adjoining.any() else (np.abs(block) > 0).any(axis=0)
        first = block[: CHUNKS["subject"]]
        values = first[:, judged]
        values = values[np.isfinite(values)]
        zeros += int((first[:, judged & ~adjoining] == 0).sum())
        known += len(values)
        counts &= not len(values) or are_counts(values)
    if zeros > COMMON_ZEROS * known or (counts and zeros):
        raise BnspError(
            f"About {zeros / known:.1%} of the values are zeros that stand apart"
            f"{', among small whole numbers' if counts else ''}. If zeros are data, as in lesion "
            f"maps and counts, run with {named('zeros', 'value')}. If they are gaps, use "
            f"{named('zeros', 'missing')}."
        )
