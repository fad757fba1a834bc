"""The options of cross-validation, and its row in the registry."""

from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from bnsp_dask.analysis import DEPENDENCE, SCANS_AND_CODES, Analysis
from bnsp_dask.errors import named, suggestion
from bnsp_dask.network.settings import DEFAULT_MODEL, NetworkSettings
from bnsp_dask.options import Names, option


def _known_once_each(methods: tuple[str, ...]) -> tuple[str, ...]:
    from bnsp_dask.network.evaluation.competitors import COMPETITORS  # loads the kernels

    for name in methods or ("",):
        if name not in COMPETITORS:
            raise ValueError(f"{name!r} is no method. {suggestion(name, COMPETITORS)}")
    if len(set(methods)) < len(methods):
        raise ValueError("a method is named twice")
    return methods


_FOLDS = 10
Methods = Annotated[Names, AfterValidator(_known_once_each)]
METHODS_HELP = (
    "Those to compare. Others are bnsp-paper, bayesian-lasso, horseshoe, network-lasso and cpm."
)


class ValidationSettings(NetworkSettings):
    not_offered = ("fdr", "preset")  # nothing is selected, and the paper's prior is a method
    limits = ()  # a fold keeps no chains to carry on from

    folds: int = option(_FOLDS, "Parts to split the subjects into.", ge=2)
    repeats: int = option(1, "Different splits into folds.", ge=1, le=1000)
    fold_column: str | None = option(None, "A column that gives each subject's fold, instead.")
    permutations: int = option(
        0, "Times to permute the connectomes and validate again, for a p-value.", ge=0, le=100_000
    )
    groups: str | None = option(
        None, "Families or sites to keep in one fold, or none. By default family_id."
    )
    methods: Methods = option(("bnsp", "ridge", "lasso", "baseline"), METHODS_HELP)

    @model_validator(mode="after")
    def _has_one_kind_of_fold(self) -> Self:
        if self.fold_column and (self.folds, self.repeats) != (_FOLDS, 1):
            raise ValueError(
                f"With {named('fold_column')}, leave out {named('folds')} and {named('repeats')}"
            )
        return self

    @property
    def model_terms(self) -> tuple[str, ...]:
        return *super().model_terms, *filter(None, [self.fold_column])


ANALYSIS = Analysis(
    name="validate",
    summary="Cross-validate network regression beside other methods.",
    package=__package__,
    function="validate",
    kind="validation result",
    settings=ValidationSettings,
    dimension="edge",
    changes=(SCANS_AND_CODES, DEPENDENCE, DEFAULT_MODEL),
)
