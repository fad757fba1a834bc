"""Settings of network regression."""

from typing import Literal

from pydantic import Field

from bnsp_dask.options import Names, Probability, Settings


class SamplingSettings(Settings):
    fdr: Probability = 0.05
    chains: int = Field(default=4, ge=2, le=64)
    warmup: int = Field(default=1000, ge=0)
    draws: int | None = Field(default=None, ge=10)  # None: until converged
    max_draws: int = Field(default=63_000, ge=10)


class NetworkSettings(SamplingSettings):
    response: str
    positive: str | None = Field(default=None, coerce_numbers_to_str=True)
    adjust: Names = ()
    rank: int = Field(default=5, ge=1, le=30)
    preset: Literal["default", "paper"] = "default"
    standardize: bool = True
