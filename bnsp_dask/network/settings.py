"""Settings of network regression."""

from typing import Literal

from pydantic import Field

from bnsp_dask.settings import Names, Probability, Settings


class NetworkSettings(Settings):
    response: str
    adjust: Names = ()
    rank: int = Field(default=5, ge=1, le=30)
    fdr: Probability = 0.05
    preset: Literal["default", "paper"] = "default"
    standardize: bool = True
    chains: int = Field(default=4, ge=2, le=64)
    warmup: int = Field(default=2000, ge=0)
    draws: int = Field(default=2000, ge=10)
