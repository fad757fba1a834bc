"""The options of cross-validation, and its row in the registry."""

from typing import Annotated

from pydantic import AfterValidator

from bnsp_dask.analysis import DEPENDENCE, SCANS_AND_CODES, Analysis
from bnsp_dask.errors import suggestion
from bnsp_dask.network.settings import NetworkSettings
from bnsp_dask.options import Names, option


def _known_once_each(methods: tuple[str, ...]) -> tuple[str, ...]:
    from bnsp_dask.network.evaluation.competitors import COMPETITORS  # loads the kernels

    for name in methods or ("",):
        if name not in COMPETITORS:
            raise ValueError(f"{name!r} is no method. {suggestion(name, COMPETITORS)}")
    if len(set(methods)) < len(methods):
        raise ValueError("a method is named twice")
    return methods


Methods = Annotated[Names, AfterValidator(_known_once_each)]
METHODS_HELP = (
    "Those to compare. Others include bnsp-paper, bayesian-lasso, horseshoe and network-lasso."
)


class ValidationSettings(NetworkSettings):
    not_offered = ("fdr", "preset")  # nothing is selected, and the paper's prior is a method

    folds: int = option(10, "Parts to split the subjects into.", ge=2)
    repeats: int = option(1, "Different splits into folds.", ge=1, le=1000)
    groups: str | None = option(
        None, "Families or sites to keep in one fold, or none. By default family_id."
    )
    methods: Methods = option(("bnsp", "ridge", "lasso", "baseline"), METHODS_HELP)

    @property
    def shape(self) -> tuple[int, int, int]:
        """The numbers of methods, repeats and folds, by which the tasks are numbered."""
        return len(self.methods), self.repeats, self.folds


ANALYSIS = Analysis(
    name="validate",
    summary="Cross-validate network regression beside other methods.",
    package=__package__,
    function="validate",
    kind="validation result",
    settings=ValidationSettings,
    dimension="edge",
    changes=(SCANS_AND_CODES, DEPENDENCE),
)
