"""The options of voxelwise model averaging, and its row in the registry."""

from typing import Literal

from bnsp_dask.analysis import DEPENDENCE, SCANS_AND_CODES, Analysis
from bnsp_dask.options import DesignSettings, Names, Probability, option


class VoxelwiseSettings(DesignSettings):
    """The options of a voxelwise fit. Where a value is None, the preset or the data decide."""

    terms: Names = option(
        ...,
        "What to average over, as in age, snp*, dx:age, log(volume), poly(age, 2), spline(age, 4) "
        "or intercept.",
        min_length=1,
    )
    contrast: Names = option((), "Contrasts between levels to map, as in site[C] - site[B].")
    fdr: float = option(
        0.10, "False discovery rate across the terms, and in each one's map.", ge=0.001, lt=1
    )
    preset: Literal["default", "paper"] = option(
        "default", "Whose priors, search and selection rule to use."
    )
    g: float | None = option(
        None,
        "Zellner's g. By default learned with the prior, or n; the paper's is max(n, terms²).",
        gt=0,
        le=1e8,
    )
    inclusion: Literal["learned", "beta-binomial"] | Probability | None = option(
        None, "A term's prior probability. By default learned; under the paper's preset 0.5."
    )
    method: Literal["auto", "exact", "informed", "birth-death"] | None = option(
        None, "How to search the models. By default auto; under the paper's preset birth-death."
    )
    zeros: Literal["missing", "value"] | None = option(
        None, "What a zero is. By default missing in images, unless it adjoins the voxel's values."
    )
    min_coverage: float = option(0.8, "Share of the subjects that a voxel needs.", gt=0, le=1)
    weigh_scans: bool | None = option(
        None,
        "Weigh noisy scans less, and omit wild values. By default on, unless the prior is given.",
    )
    spatial: bool | None = option(
        None, "Let neighbours set a voxel's prior. By default on; under the paper's preset off."
    )
    smoothing: float | None = option(
        None, "Pool at this one sd, in mm or a tract's points. By default 1, 2 and 4 steps.", gt=0
    )
    connectivity: Literal[6, 18, 26] = option(26, "Neighbours that join a voxel's cluster.")
    min_cluster: int = option(
        20, "Fewest voxels or vertices in a cluster. Edges have no limit.", ge=1
    )
    split_signs: bool = option(True, "Keep opposite effects in separate clusters.")
    familywise: bool = option(False, "Add familywise p-values by TFCE, within and across terms.")
    permutations: int = option(
        5000,
        "Null maps for those p-values, and the most flips in a term's test.",
        ge=99,
        le=1_000_000,
    )
    diagnostics: bool = option(False, "Store the birth-death chain's diagnostics.")
    compare: bool = option(False, "Compare fit and prediction with the full model.")

    @property
    def model_terms(self) -> tuple[str, ...]:
        return *self.terms, *self.adjust

    @property
    def prior(self) -> str | float:
        """The prior on inclusion that applies."""
        return self.inclusion or (0.5 if self.preset == "paper" else "learned")

    @property
    def pools(self) -> bool:
        """Whether to use the neighbours, if there are any."""
        return self.preset != "paper" if self.spatial is None else self.spatial

    @property
    def tests_terms(self) -> bool:
        """Otherwise the prior is given, and the paper's Bayesian rule selects by `pip` alone."""
        return self.pools or self.prior == "learned"

    @property
    def weighs_scans(self) -> bool:
        """By default, the paper's prior and a fixed one are plain model averaging."""
        plain = self.preset == "paper" or (self.g is not None and isinstance(self.inclusion, float))
        return not plain if self.weigh_scans is None else self.weigh_scans


ANALYSIS = Analysis(
    name="voxelwise",
    summary="Average over all subsets of the terms at each voxel, and map where each matters.",
    package=__package__,
    function="fit_voxelwise",
    kind="voxelwise result",
    settings=VoxelwiseSettings,
    dimension="voxel",
    changes=(
        f"zeros that adjoin a voxel's values are values, {SCANS_AND_CODES}",
        f"the test flips signs and serves tables too, products are interactions, {DEPENDENCE}",
        "neighbours set each voxel's prior, and errors are controlled across terms",
    ),
)
