"""What a voxelwise result holds."""

import functools
from typing import Any

import xarray as xr
from pydantic import BaseModel

from bnsp_dask.design.attributes import DesignAttributes
from bnsp_dask.errors import named
from bnsp_dask.spaces import SPACES
from bnsp_dask.storage.variables import CHUNKS, data, label
from bnsp_dask.voxelwise.settings import VoxelwiseSettings

_map = functools.partial(data, term=1, coefficient=1)
# Each term's is written whole by one task, so these have long chunks, and few files.
_whole_map = functools.partial(_map, voxel=64 * CHUNKS["voxel"])
_PLACES = {
    entry.path: entry._replace(optional=True)
    for space in SPACES
    if "voxel" in space.values.dims
    for entry in space.coordinates
}

POOLING = (
    _whole_map(
        "z_score", "term voxel", "float32", "The voxel's own evidence in the pooled test", True
    ),
)
DIAGNOSTICS = (
    _map("acceptance", "voxel", "float32", "Share of the chain's proposals that it took", True),
    _map(
        "frequency_correlation",
        "voxel",
        "float32",
        "Of visits with posterior weights, over the 500 best models visited",
        True,
    ),
)
COMPARISON = (
    label("model", "model", "str", "The average over models, or the one with all terms", True),
    label("test_share", "test_share", "float64", "Share of the subjects held out", True),
    _map("dic", "model voxel", "float64", "Approximate deviance information criterion", True),
    _map("bic", "model voxel", "float64", "Bayesian information criterion", True),
    _map("lps", "model test_share voxel", "float64", "Minus the mean log predictive density", True),
    _map("full_effect_mean", "coefficient voxel", "float64", "Effect in the full model", True),
    _map(
        "full_significant",
        "coefficient voxel",
        "bool",
        "Whether its 95% interval excludes zero",
        True,
    ),
)
VARIABLES = (
    *_PLACES.values(),
    label("term", "term", "str", "Covariate that may enter the model"),
    label("coefficient", "coefficient", "str", "A numeric term, or a level as term[level]"),
    label("term_of", "coefficient", "str", "The term that the coefficient belongs to"),
    label("other_coefficient", "other_coefficient", "str", "The coefficients once more"),
    _map(
        "design_correlation",
        "coefficient other_coefficient",
        "float64",
        "Correlation of two columns of the design, after adjustment",
    ),
    _map("prior_probability", "term", "float64", "Prior inclusion probability, learned or given"),
    _map("pip", "term voxel", "float64", "Posterior inclusion probability"),
    _map("pip_error", "term voxel", "float32", "Monte Carlo standard error of pip; 0 if exact"),
    _whole_map(
        "qvalue", "term voxel", "float64", "Least false discovery rate that selects the voxel"
    ),
    _whole_map(
        "significant", "term voxel", "bool", "Whether the q-value is within the chosen rate"
    ),
    _whole_map("cluster", "term voxel", "int32", "Cluster number, from the largest; 0 if in none"),
    _map(
        "effect_mean",
        "coefficient voxel",
        "float64",
        "Model-averaged effect, in image units per unit of the covariate",
    ),
    _map("effect_sd", "coefficient voxel", "float64", "Standard deviation of that effect"),
    _map("model_size", "voxel", "float64", "Mean number of terms in the model"),
    _map("n_subjects", "voxel", "int32", "Subjects fitted at the voxel; 0 if it was not fitted"),
    *POOLING,
    *DIAGNOSTICS,
    *COMPARISON,
)


class Pooling(BaseModel):
    smoothing: float
    permutations: int
    held_fixed: list[str]


class Attributes(DesignAttributes):
    settings: VoxelwiseSettings
    planted: dict[str, dict[str, Any]] | None
    zeros: str
    g: float
    inclusion: str | float
    method: str
    pooling: Pooling | None
    cautions: list[str]
    voxels_fitted: int
    max_pip_error: float

    @property
    def remedy(self) -> str:
        if self.method == "birth-death":
            return f"Fit again with fewer linked terms, or with {named('method', 'auto')}."
        return f"Fit again with fewer linked terms, or up to 26 with {named('method', 'exact')}."

    def list_cautions(self, result: xr.Dataset) -> list[str]:
        cautions = [f"{caution}." for caution in self.cautions]
        if not self.pooling and self.inclusion != "learned":
            cautions.append(
                "The Bayesian rule holds its rate only as far as the prior is right, and this "
                "prior was not learned. Terms with no effect may show findings."
            )
        return cautions
