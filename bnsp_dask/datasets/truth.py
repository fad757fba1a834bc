"""A voxelwise result of a simulated cohort, against the effects that were planted in it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bnsp_dask.arrays import Floats, Mask
from bnsp_dask.spaces.volume import Volume


def within_ball(points: Floats, ball: Mapping[str, Any]) -> Mask:
    return np.linalg.norm(points - ball["centre"], axis=-1) <= ball["radius"]


def tally(truth: Mask, found: Mask) -> dict[str, int]:
    return {
        "planted": int(truth.sum()),
        "found": int((truth & found).sum()),
        "false": int((~truth & found).sum()),
    }


def truth_table(maps: xr.Dataset, planted: Mapping[str, Mapping[str, Any]]) -> pd.DataFrame:
    """Count each term's voxels. `planted` gives some terms a `centre`, `radius` and `effect`."""
    rows: dict[str, Any] = {}
    for term, found in zip(maps["term"].values, maps["significant"].values, strict=True):
        if ball := planted.get(term):
            truth = within_ball(Volume.of(maps).centres, ball)
            estimate = np.nanmean(maps["effect_mean"].sel(coefficient=term).values[truth])
            rows[term] = tally(truth, found) | {
                "planted effect": ball["effect"],
                "estimate": estimate,
            }
        else:
            rows[term] = tally(np.zeros_like(found), found)
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("term")
