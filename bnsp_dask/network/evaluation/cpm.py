"""Connectome-based predictive modelling (Shen et al. 2017)."""

import numpy as np
from scipy import stats

from bnsp_dask.design.coding import redundant_columns
from bnsp_dask.network.evaluation.folds import Outcome, Split
from bnsp_dask.network.evaluation.penalised import fit_penalised, make_columns
from bnsp_dask.network.settings import NetworkSettings
from bnsp_dask.network.weights import Weights

THRESHOLD = 0.01  # on an edge's two-sided p-value


def fit_cpm(split: Split, settings: NetworkSettings, rng: np.random.Generator) -> Outcome:
    """Regress the trait on two sums: of the edges that rise with it, and of those that fall.

    They are chosen by their partial correlation, given the adjustment.
    """
    training, known = split.training, Weights.of(split.training.weights)
    count, edges = len(split.groups), known.impute(np.vstack([training.weights, split.weights]))
    free = make_columns("baseline", split).free[:count] / np.sqrt(count)
    left, trait = (each - free @ (free.T @ each) for each in (edges[:count], training.response))
    dof = count - free.shape[1] - 1
    t = stats.t.isf(THRESHOLD / 2, dof)
    least = t / np.sqrt(dof + t**2) * np.linalg.norm(left, axis=0) * np.linalg.norm(trait)
    chosen = np.array([trait @ left > least, trait @ left < -least])
    columns = np.hstack([np.vstack([training.adjustment, split.adjustment]), edges @ chosen.T])
    columns = np.delete(columns, redundant_columns(columns[:count]), axis=1)
    on_sums = split._replace(
        training=training._replace(adjustment=columns[:count]), adjustment=columns[count:]
    )
    outcome, selected = fit_penalised("baseline", on_sums, settings, rng), known.fitted
    selected[known.fitted] = chosen.any(axis=0)
    # An interval would take the chosen edges as given, and be far too narrow.
    unknown = np.full(len(split.weights), np.nan)
    predictions = outcome.predictions._replace(lower=unknown, upper=unknown)
    return Outcome(predictions, outcome.converged, selected=selected)
