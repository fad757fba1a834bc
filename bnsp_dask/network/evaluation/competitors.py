"""The methods that cross-validations and studies compare. A new one is a row of `COMPETITORS`."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from bnsp_dask.network.evaluation.bayesian import fit_bayesian, fit_shrinkage
from bnsp_dask.network.evaluation.cpm import THRESHOLD, fit_cpm
from bnsp_dask.network.evaluation.folds import Outcome, Split
from bnsp_dask.network.evaluation.penalised import fit_penalised
from bnsp_dask.network.settings import NetworkSettings


class Competitor(NamedTuple):
    fit: Callable[[Split, NetworkSettings, np.random.Generator], Outcome]
    description: str  # for a methods paragraph
    procedure: Literal["sampled", "tuned", "direct"]
    has_regions: bool = False
    paper: bool = False  # for numeric traits only; a study leaves its data in their own units


_OURS = "Bayesian network regression (Guha and Rodriguez 2020)"
COMPETITORS = {
    "bnsp": Competitor(
        fit_bayesian, f"{_OURS} with the software's prior", "sampled", has_regions=True
    ),
    "bnsp-paper": Competitor(
        partial(fit_bayesian, preset="paper"),
        f"{_OURS} with the paper's prior, but a half-Cauchy on the noise",
        "sampled",
        has_regions=True,
        paper=True,
    ),
    "ridge": Competitor(partial(fit_penalised, "ridge"), "ridge regression", "tuned"),
    "lasso": Competitor(partial(fit_penalised, "lasso"), "the lasso", "tuned"),
    "bayesian-lasso": Competitor(
        fit_shrinkage,
        "the Bayesian lasso with the software's global prior",
        "sampled",
    ),
    "horseshoe": Competitor(
        partial(fit_shrinkage, horseshoe=True),
        "horseshoe regression with the software's global prior",
        "sampled",
    ),
    "network-lasso": Competitor(
        partial(fit_penalised, "network-lasso"),
        "the network lasso (Arroyo Relión et al. 2019)",
        "tuned",
    ),
    "cpm": Competitor(
        fit_cpm,
        f"connectome-based predictive modelling at p < {THRESHOLD} (Shen et al. 2017)",
        "direct",
    ),
    "baseline": Competitor(
        partial(fit_penalised, "baseline"), "a baseline without the connectome", "direct"
    ),
}
WORKS = {
    "Arroyo Relión et al. 2019": "Network classification with applications to brain connectomics. "
    "Annals of Applied Statistics.",
    "Shen et al. 2017": "Using connectome-based predictive modeling to predict individual behavior "
    "from brain connectivity. Nature Protocols.",
}


def procedures(methods: Iterable[str]) -> set[str]:
    return {COMPETITORS[name].procedure for name in methods}


def in_words(methods: Iterable[str]) -> str:
    return "; ".join(COMPETITORS[name].description for name in methods)
