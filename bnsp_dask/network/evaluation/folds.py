"""Splitting subjects, and what a method is given and gives back."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, StratifiedKFold

from bnsp_dask.arrays import Floats, Integers, Mask
from bnsp_dask.design.coding import redundant_columns
from bnsp_dask.errors import BnspError
from bnsp_dask.network.likelihoods import Predictions
from bnsp_dask.network.regression import Sample
from bnsp_dask.network.weights import Weights


class Split(NamedTuple):
    """What a method may see. The tested subjects' response is not here, so it cannot leak."""

    training: Sample
    groups: Integers  # of the training subjects, for tuning
    weights: Floats  # of the tested subjects, imputed and capped; NaN if an edge is not fitted
    adjustment: Floats
    effects_wanted: bool = False  # they are scored too, and so they must converge


class Outcome(NamedTuple):
    """What a method gives back: predictions and, where it has them and they are wanted, more."""

    predictions: Predictions
    converged: bool = True
    effects: Floats = np.empty(0)  # (edge)
    selected: Mask | None = None  # (edge)
    selected_nodes: Mask | None = None
    node_probabilities: Floats = np.empty(0)
    rank_probabilities: Floats = np.empty(0)
    noise_sd: float = np.nan


def assign_folds(
    response: Floats, stratified: bool, groups: Integers, folds: int, rng: np.random.Generator
) -> Integers:
    """Give each subject a fold. Groups stay together, and classes get even shares if asked."""
    order = np.argsort(groups, kind="stable")  # appending subjects must not change the folds
    response, groups = response[order], groups[order]
    options = {"shuffle": True, "random_state": int(rng.integers(2**32))}
    if not stratified:
        splits = GroupKFold(folds, **options).split(response, groups=groups)
    elif len(np.unique(groups)) == len(groups):
        splits = StratifiedKFold(folds, **options).split(response, response)
    else:
        splits = StratifiedGroupKFold(folds, **options).split(response, response, groups)
    assigned = np.empty(len(response), int)
    for fold, (_, tested) in enumerate(splits):
        assigned[order[tested]] = fold
    return assigned


def split_off(sample: Sample, groups: Integers, tested: Mask) -> Split:
    """Set the tested subjects apart, and drop adjustment columns that say nothing without them."""
    training = sample._replace(
        weights=sample.weights[~tested],
        adjustment=sample.adjustment[~tested],
        response=sample.response[~tested],
        kept=None if sample.kept is None else sample.kept[~tested],
        nesting=sample.nesting and sample.nesting.among(~tested),
    )
    adjustment = np.delete(sample.adjustment, redundant_columns(training.fitted_adjustment), axis=1)
    if not (known := Weights.of(training.weights)).fitted.any():
        raise BnspError("No edge varies among the training subjects of some fold.")
    return Split(
        training._replace(adjustment=adjustment[~tested]),
        groups[~tested],
        known.of_new(sample.weights[tested]),
        adjustment[tested],
    )


def one_repeat(result: Any, repeat: int) -> Any:
    """Select a repeat of a validation or a study, or say which there are."""
    if repeat not in (repeats := result["repeat"].values):
        raise BnspError(f"repeat is {repeat!r}, but should be from 0 to {repeats[-1]}.")
    return result.sel(repeat=repeat)
