"""The options of network regression, and its row in the registry."""

from typing import Literal

from bnsp_dask.analysis import DEPENDENCE, SCANS_AND_CODES, Analysis
from bnsp_dask.errors import named
from bnsp_dask.options import (
    CohortInput,
    Command,
    DesignSettings,
    Execution,
    Probability,
    Replacing,
    ResultInput,
    Settings,
    TableChanges,
    Written,
    option,
)

MOST_SWEEPS = 10_000_000  # days of sampling, for all but the smallest cohorts


class SamplingSettings(Settings):
    fdr: Probability = option(0.05, "False discovery rate of edges.")
    chains: int = option(4, "Independent chains.", ge=2, le=64)
    warmup: int = option(1000, "Sweeps to discard, per chain.", ge=0, le=MOST_SWEEPS)
    draws: int | None = option(
        None, "Sweeps after warm-up, per chain. By default until converged.", ge=10, le=MOST_SWEEPS
    )
    max_draws: int = option(63_000, "Where to give up on converging.", ge=10, le=MOST_SWEEPS)

    @property
    def how_to_sample_longer(self) -> str:
        longer = f"leave out {named('draws')}" if self.draws else f"raise {named('max_draws')}"
        return f"To sample for longer, {longer} and fit again with {named('overwrite', True)}."


class NetworkSettings(SamplingSettings, DesignSettings):
    response: str = option(..., "The column to explain: numeric, or with two classes.")
    positive: str | None = option(
        None,
        "The positive class. By default the later level.",
        coerce_numbers_to_str=True,
    )
    rank: int = option(5, "Most latent dimensions.", ge=1, le=30)
    preset: Literal["default", "paper"] = option(
        "default", "Whose prior and selection rule to use."
    )
    standardize: bool = option(True, "Bring the edges to one variance first.")
    weigh_scans: bool | None = option(
        None, "Give noisy scans less weight. By default on; under the paper's preset off."
    )

    @property
    def model_terms(self) -> tuple[str, ...]:
        return self.response, *self.adjust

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
    changes=(SCANS_AND_CODES, DEPENDENCE),
)
