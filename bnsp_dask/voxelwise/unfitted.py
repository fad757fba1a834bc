"""What a result could not test, which must never pass for having no effect."""

import numpy as np
import xarray as xr

from bnsp_dask.errors import listing, plural
from bnsp_dask.spaces import space_of
from bnsp_dask.voxelwise.variables import Attributes


def unfitted_voxels(maps: xr.Dataset) -> str:
    """Count the voxels that were not fitted, by cause. Empty if all were."""
    few = f"present in under {Attributes.of(maps).settings.min_coverage:.0%} of subjects"
    constant = "with nothing left to vary"
    if "unfitted" in maps:
        counts = dict(
            zip((few, constant), np.bincount(maps["unfitted"], minlength=3)[1:], strict=True)
        )
    else:
        counts = {f"constant or {few}": (maps["n_subjects"].values == 0).sum()}
    return " and ".join(f"{count:,} {cause}" for cause, count in counts.items() if count)


def untested_terms(maps: xr.Dataset) -> str:
    """Count, for each term, the fitted voxels that lack its carriers or one of its levels."""
    counts = (maps["pip"].isnull() & (maps["n_subjects"] > 0)).sum("voxel").to_series()
    return listing(f"{term} ({count:,})" for term, count in counts[counts > 0].items())


def unfitted_sentences(maps: xr.Dataset) -> list[str]:
    unit, sentences = space_of(maps).unit, []
    if causes := unfitted_voxels(maps):
        sentences.append(
            f"Of the {maps.sizes['voxel']:,} {plural(unit)}, some could not be fitted: "
            f"{causes}. Nothing is known of effects there."
        )
    if terms := untested_terms(maps):
        sentences.append(
            f"Some terms could not be tested at {plural(unit)} that lack their carriers, or one of "
            f"their levels: {terms}."
        )
    return sentences
