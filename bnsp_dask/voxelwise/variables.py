"""What a voxelwise result holds."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import xarray as xr
from pydantic import BaseModel

from bnsp_dask.design.attributes import PARTICIPANT_VARIABLES, SCAN_WEIGHT, DesignAttributes
from bnsp_dask.errors import named
from bnsp_dask.spaces import SPACES, coordinates_of, space_of
from bnsp_dask.storage.variables import CHUNKS, Variable, data, label
from bnsp_dask.voxelwise.settings import VoxelwiseSettings


def _in_chunks_of(terms: int) -> Callable[..., Variable]:
    """A task writes all terms of a block of voxels, and so they share a file."""
    dims = ("term", "coefficient")
    chunks, shards = dict.fromkeys(dims, terms), dict.fromkeys(dims, 1024 // terms)
    return functools.partial(data, chunks=chunks, shards=shards)


# A chunk takes long to write, so only the maps that are read most have one for each term.
_main_map, _map = _in_chunks_of(1), _in_chunks_of(32)
# Each term's is written whole by one task, so these have long chunks, and few files.
TERMS_TO_A_FILE = 16
_whole_map = functools.partial(
    data, chunks={"term": 1, "voxel": 64 * CHUNKS["voxel"]}, shards={"term": TERMS_TO_A_FILE}
)
_PLACES = coordinates_of(space.map_coordinates() for space in SPACES)

UNFITTED = _map(
    "unfitted", "voxel", "0 if fitted; 1 if too few subjects have it; 2 if nothing varies", "int32"
)
TERM_TESTS = (
    data("term_qvalue", "term", "Least rate, across terms, at which the term matters anywhere"),
    data("linked_set", "term", "Likeliest of the linked terms whose map it shares, if any", "str"),
    data("set_probability", "term", "That it is the one in that set with the effect; else 1"),
)
Z_SCORE = _main_map(
    "z_score", "term voxel", "The voxel's own evidence: that estimate's z", "float32"
)
VOXEL_PRIOR = _map("voxel_prior", "term voxel", "Prior probability, from the neighbours", "float32")
LEARNED_G = data("learned_g", "term", "Mean square of its effects, in standard errors, if learned")
FAMILYWISE = (
    _whole_map("familywise_p", "term voxel", "P-value by TFCE, corrected within the term's map"),
    _whole_map("familywise_p_across_terms", "term voxel", "The same, corrected over all maps"),
)
_effect = functools.partial(_map, dims="coefficient voxel", dtype="float32")
INTERVALS = (
    _effect("effect_if_included", meaning="Effect in the models that hold the term"),
    _effect("effect_lower", meaning="Lower end of that effect's 95% interval"),
    _effect("effect_upper", meaning="Upper end of that interval"),
)
STANDARDIZED = (
    _effect(
        "standardized_effect",
        meaning="That effect in residual sds: between two values or levels, and else per sd",
    ),
    _effect("standardized_lower", meaning="Lower end of its 95% interval"),
    _effect("standardized_upper", meaning="Upper end of its 95% interval"),
)
ESTIMATES = (
    _effect("estimate", meaning="Least-squares effect, beside the terms that are held fixed"),
    _effect("standard_error", meaning="Standard error of that estimate"),
    _effect("dof", meaning="Its degrees of freedom"),
)
DEPENDENCE = (
    label("component", "component", "Source of variance: family, person or scan"),
    _map(
        "variance_share",
        "component voxel",
        "Share of the variance that the covariates leave",
        "float32",
    ),
)
DIAGNOSTICS = (
    _map("acceptance", "voxel", "Share of the chain's proposals that it took", "float32"),
    _map(
        "frequency_correlation",
        "voxel",
        "Of visits with posterior weights, over the 500 best models visited",
        "float32",
    ),
)
COMPARISON = (
    label("model", "model", "The average over models, or the one with all terms"),
    label("test_share", "test_share", "Share of the subjects held out", "float64"),
    _map("dic", "model voxel", "Approximate deviance information criterion"),
    _map("bic", "model voxel", "Bayesian information criterion"),
    _map("lps", "model test_share voxel", "Minus the mean log predictive density"),
    _map("full_effect_mean", "coefficient voxel", "Effect in the full model"),
    _map("full_significant", "coefficient voxel", "Whether its 95% interval excludes zero", "bool"),
)
VARIABLES = (
    *_PLACES,
    label("term", "term", "What may enter the model, or a contrast"),
    label("coefficient", "coefficient", "A numeric term, or a level as term[level]"),
    label("term_of", "coefficient", "The term that the coefficient belongs to"),
    label("other_coefficient", "other_coefficient", "The coefficients once more"),
    _map(
        "design_correlation",
        "coefficient other_coefficient",
        "Correlation of two columns of the design, after adjustment",
    ),
    _map(
        "prior_probability",
        "term",
        "Prior inclusion probability, or its mean; an interaction's is given its parents",
    ),
    _main_map("pip", "term voxel", "Posterior inclusion probability"),
    _map("pip_error", "term voxel", "Monte Carlo standard error of pip; 0 if exact", "float32"),
    _whole_map("qvalue", "term voxel", "Least false discovery rate that selects the voxel"),
    _whole_map(
        "significant", "term voxel", "Whether the q-value is within the chosen rate", "bool"
    ),
    _whole_map("cluster", "term voxel", "Cluster number, from the largest; 0 if in none", "int32"),
    _main_map(
        "effect_mean",
        "coefficient voxel",
        "Model-averaged effect, in image units per unit of the covariate",
    ),
    _map("effect_sd", "coefficient voxel", "Standard deviation of that effect"),
    *(
        entry._replace(optional=True) for entry in INTERVALS + STANDARDIZED + ESTIMATES
    ),  # not in format 1
    _map("model_size", "voxel", "Mean number of terms in the model"),
    _map("n_subjects", "voxel", "Subjects fitted at the voxel; 0 if it was not fitted", "int32"),
    UNFITTED._replace(optional=True),  # format 1 has no causes
    *(entry._replace(optional=True) for entry in (*TERM_TESTS, Z_SCORE, VOXEL_PRIOR, LEARNED_G)),
    *(
        entry._replace(optional=True)
        for entry in FAMILYWISE + DEPENDENCE + DIAGNOSTICS + COMPARISON
    ),
    *PARTICIPANT_VARIABLES,
    SCAN_WEIGHT,
)


class Pooling(BaseModel):
    smoothing: float  # the least of the scales, or 0
    scales: list[float] | None = None  # format 1 pooled at one, in a test that stood apart from pip
    permutations: int
    held_fixed: list[str]


class Attributes(DesignAttributes):
    settings: VoxelwiseSettings
    parents: Mapping[str, list[str]] = {}  # the other terms that each interaction needs
    planted: dict[str, dict[str, Any]] | None
    zeros: str
    zeros_fitted: int = 0
    wild_values: int = 0
    g: float  # where sizes are learned, this is only for terms that matter nowhere
    inclusion: str | float
    method: str
    pooling: Pooling | None
    cautions: list[str]
    voxels_fitted: int
    max_pip_error: float

    @property
    def one_posterior(self) -> bool:
        """Whether the neighbours' prior gave `pip`. In format 1 they served only the selection."""
        return self.inclusion == "learned" and bool(
            self.pooling and self.pooling.scales is not None
        )

    @property
    def learned_sizes(self) -> bool:
        return self.one_posterior and self.settings.g is None

    def scales_in_words(self, result: xr.Dataset) -> str:
        scales = self.pooling.scales or [] if self.pooling else []
        return space_of(result).scales_in_words(scales)

    @property
    def remedy(self) -> str:
        method = "auto" if self.method == "birth-death" else "exact"
        return (
            f"Fit again with {named('overwrite', True)} and fewer linked terms, or with "
            f"{named('method', method)}{' (up to 26 terms)' if method == 'exact' else ''}."
        )

    def list_cautions(self, result: xr.Dataset) -> list[str]:
        cautions = super().list_cautions(result) + [f"{caution}." for caution in self.cautions]
        if not self.pooling and self.inclusion != "learned":
            cautions.append(
                "The Bayesian rule holds its rate only as far as the prior is right, and this "
                "prior was not learned. Terms with no effect may show findings."
            )
        return cautions
