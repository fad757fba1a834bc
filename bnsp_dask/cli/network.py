"""The commands of network regression. Parameters are named as the Python functions' are."""

from typing import Annotated

import typer

import bnsp_dask as bnsp
from bnsp_dask.cli.options import (
    Adjust,
    Cluster,
    Cohort,
    Out,
    Overwrite,
    Preset,
    Scheduler,
    Seed,
    Workers,
    argument,
    names_option,
    option,
)
from bnsp_dask.cli.printing import exit_unless_converged, print_info, without_convergence_warning

Response = Annotated[str, option("The column to explain: numeric, or with two classes.", "COL")]
Positive = Annotated[
    str | None, option("The positive class. Default: the later in order.", "CLASS")
]
Rank = Annotated[int | None, option("Most latent dimensions. Default: 5.", "R")]
Standardize = Annotated[bool, option("Bring the edges to one variance first.")]
Chains = Annotated[int | None, option("Independent chains. Default: 4.", "N")]
Warmup = Annotated[int | None, option("Sweeps to discard, per chain. Default: 1000.", "N")]
Draws = Annotated[
    int | None, option("Sweeps after warm-up, per chain. Default: until converged.", "N")
]
MaxDraws = Annotated[int | None, option("Where to give up on converging. Default: 63000.", "N")]


def network(
    cohort: Cohort,
    response: Response,
    out: Out,
    adjust: Adjust = None,
    positive: Positive = None,
    rank: Rank = None,
    fdr: Annotated[
        float | None, option("False discovery rate of edges. Default: 0.05.", "RATE")
    ] = None,
    preset: Preset = None,
    standardize: Standardize = True,
    chains: Chains = None,
    warmup: Warmup = None,
    draws: Draws = None,
    max_draws: MaxDraws = None,
    seed: Seed = None,
    overwrite: Overwrite = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
    cluster: Cluster = None,
) -> None:
    """Regress a trait on connectomes, to find regions and edges."""
    with without_convergence_warning():
        result = bnsp.fit_network(**locals())
    print_info(out)
    exit_unless_converged(result)


def predict(
    result: Annotated[str, argument("A store that `bnsp network` wrote.", "RESULT")],
    cohort: Cohort,
    out: Annotated[str, option("The table to write.", "TSV")],
    overwrite: Overwrite = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
    cluster: Cluster = None,
) -> None:
    """Predict a cohort's trait from a saved network fit."""
    with without_convergence_warning():
        predictions = bnsp.predict(**locals())
    what = predictions.attrs["response"]
    if classes := predictions.attrs["classes"]:
        what = f"the probability that {what} is {classes[1]}"
    typer.echo(f"Wrote {what} for {predictions['prediction'].count().item()} subjects to {out}.")
    exit_unless_converged(predictions)


def validate(
    cohort: Cohort,
    response: Response,
    out: Out,
    adjust: Adjust = None,
    positive: Positive = None,
    folds: Annotated[int | None, option("Default: 10.", "K")] = None,
    repeats: Annotated[int | None, option("Different splits into folds. Default: 1.", "N")] = None,
    groups: Annotated[str | None, option("Keep families or sites in one fold.", "COL")] = None,
    methods: Annotated[
        list[str] | None,
        names_option(
            "By default bnsp, ridge, lasso and baseline. There are also bnsp-paper, "
            "bayesian-lasso, horseshoe and network-lasso.",
            "bnsp,ridge",
        ),
    ] = None,
    rank: Rank = None,
    chains: Chains = None,
    warmup: Warmup = None,
    draws: Draws = None,
    max_draws: MaxDraws = None,
    seed: Seed = None,
    overwrite: Overwrite = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
    cluster: Cluster = None,
) -> None:
    """Cross-validate network regression beside other methods."""
    with without_convergence_warning():
        result = bnsp.validate(**locals())
    print_info(out)
    exit_unless_converged(result)
