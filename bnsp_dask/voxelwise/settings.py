"""Settings of voxelwise model averaging."""

from typing import Literal

from pydantic import Field

from bnsp_dask.settings import Names, Probability, Settings


class VoxelwiseSettings(Settings):
    """Where `g`, `inclusion` or `method` is None, the preset decides."""

    terms: Names = Field(min_length=1)
    adjust: Names = ()
    fdr: Probability = 0.10
    preset: Literal["default", "paper"] = "default"
    g: float | None = Field(default=None, gt=0, le=1e8)
    inclusion: Literal["beta-binomial"] | Probability | None = None
    method: Literal["auto", "exact", "informed", "birth-death"] | None = None
    zeros: Literal["missing", "value"] = "missing"
