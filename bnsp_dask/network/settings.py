"""The options of network regression, and its row in the registry."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, model_validator

from bnsp_dask.analysis import DEPENDENCE, SCANS_AND_CODES, Analysis
from bnsp_dask.errors import named
from bnsp_dask.options import (
    Codes,
    CohortInput,
    Command,
    DesignSettings,
    Execution,
    Probability,
    Replacing,
    ResultInput,
    Settings,
    TableChanges,
    Usage,
    Written,
    option,
    split_names,
)

DEFAULT_MODEL = (
    "the default network model allows for diffuse effects, single edges, outliers and gaps"
)
MOST_SWEEPS = 10_000_000  # days of sampling, for all but the smallest cohorts


class SamplingSettings(Settings):
    fdr: Probability = option(0.05, "False discovery rate of regions, and of edges.")
    chains: int = option(4, "Independent chains.", ge=2, le=64)
    warmup: int = option(1000, "Sweeps to discard, per chain.", ge=0, le=MOST_SWEEPS)
    draws: int | None = option(
        None, "Sweeps after warm-up, per chain. By default until converged.", ge=10, le=MOST_SWEEPS
    )
    max_draws: int | None = option(
        None,
        "Where to give up on converging: by default 252,000, or 63,000 under the paper's prior.",
        ge=10,
        le=MOST_SWEEPS,
    )

    @property
    def how_to_sample_longer(self) -> str:
        if self.limits and not self.draws:
            return f"To sample for longer, run it again with {named('max_draws')} at least doubled."
        longer = f"leave out {named('draws')}" if self.draws else f"raise {named('max_draws')}"
        return f"To sample for longer, {longer} and fit again with {named('overwrite', True)}."


def _joined(names: Any) -> Any:
    return ",".join(map(str, names)) if isinstance(names, list | tuple) else names


class NetworkSettings(SamplingSettings, DesignSettings):
    limits: ClassVar[tuple[str, ...]] = ("max_draws",)

    response: Annotated[str, BeforeValidator(_joined), Usage("A,B", "str or list of str")] = option(
        ..., "The column to explain. Several get a result each, in the folder that out names."
    )
    likelihood: Literal["normal", "probit", "ordinal"] | None = option(
        None, "By default normal for numbers, and probit for two values or for text."
    )
    positive: str | None = option(
        None,
        "The positive class. By default the later of two, or each of more in turn.",
        coerce_numbers_to_str=True,
    )
    order: Codes = option((), "An ordinal trait's classes, from the lowest.")
    rank: int = option(5, "Most latent dimensions.", ge=1, le=30)
    preset: Literal["default", "paper"] = option(
        "default", "Whose prior and selection rule to use."
    )
    standardize: bool = option(True, "Bring the edges to one variance first.")
    weigh_scans: bool | None = option(
        None, "Give noisy scans less weight. By default on; under the paper's preset off."
    )

    @model_validator(mode="after")
    def _order_is_ordinal(self) -> Self:
        if self.order and self.likelihood not in (None, "ordinal"):
            raise ValueError(
                f"With {named('order')}, leave out {named('likelihood', self.likelihood)}"
            )
        return self

    @property
    def model_terms(self) -> tuple[str, ...]:
        return *split_names(self.response), *self.adjust

    @property
    def least_thinning(self) -> int:
        """The default model's sweeps cost far less than keeping and checking their draws."""
        return 4 if self.preset == "default" and self.rank else 1

    @property
    def most_draws(self) -> int:
        """The most sweeps after warm-up."""
        return self.draws or self.max_draws or 63_000 * self.least_thinning

    @property
    def weighs_scans(self) -> bool:
        return self.preset != "paper" if self.weigh_scans is None else self.weigh_scans


class PredictionFile(Replacing):
    out: Written = option(None, "A file for the table. Without one, the command prints it.")


PREDICT = Command(
    "predict",
    "Predict a cohort's trait from a saved network fit.",
    "bnsp_dask.network.predict:predict",
    (ResultInput, CohortInput, TableChanges, PredictionFile, Execution),
    "bnsp_dask.network.predict:show_predictions",
)
ANALYSIS = Analysis(
    name="network",
    summary="Regress a trait on connectomes, to find regions and edges.",
    package=__package__,
    function="fit_network",
    kind="network result",
    settings=NetworkSettings,
    dimension="edge",
    other_commands=(PREDICT,),
    changes=(SCANS_AND_CODES, DEPENDENCE, DEFAULT_MODEL),
)
