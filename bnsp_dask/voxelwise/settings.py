"""Settings of voxelwise model averaging."""

from typing import Literal

from pydantic import Field

from bnsp_dask.options import Names, Probability, Settings


class VoxelwiseSettings(Settings):
    """Where a value is None, the preset or the data decide."""

    terms: Names = Field(min_length=1)
    adjust: Names = ()
    fdr: float = Field(default=0.10, ge=0.001, lt=1)
    preset: Literal["default", "paper"] = "default"
    g: float | None = Field(default=None, gt=0, le=1e8)
    inclusion: Literal["learned", "beta-binomial"] | Probability | None = None
    method: Literal["auto", "exact", "informed", "birth-death"] | None = None
    zeros: Literal["missing", "value"] | None = None
    min_coverage: float = Field(default=0.8, gt=0, le=1)
    spatial: bool | None = None
    smoothing: float | None = Field(default=None, gt=0)
    connectivity: Literal[6, 18, 26] = 26
    min_cluster: int = Field(default=20, ge=1)
    split_signs: bool = True
    diagnostics: bool = False
    compare: bool = False
