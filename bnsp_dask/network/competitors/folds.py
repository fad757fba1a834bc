"""Splitting subjects, and what a method is given and gives back."""

from typing import NamedTuple

import numpy as np
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, StratifiedKFold

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.design.coding import redundant_columns
from bnsp_dask.network.model import Sample, trusted_range
from bnsp_dask.network.predictive import Predictions


class Split(NamedTuple):
    """The test subjects' response is not here, so it cannot leak."""

    training: Sample
    groups: Integers  # of the training subjects, for tuning
    weights: Floats
    adjustment: Floats


class Outcome(NamedTuple):
    predictions: Predictions
    converged: bool = True
    effects: Floats = np.empty(0)  # of the edges, for the methods that give one estimate


def assign_folds(
    response: Floats, binary: bool, groups: Integers, folds: int, rng: np.random.Generator
) -> Integers:
    """Each subject's fold. Groups stay together, and the classes are spread evenly."""
    order = np.argsort(groups, kind="stable")  # appending subjects must not change the folds
    response, groups = response[order], groups[order]
    options = {"shuffle": True, "random_state": int(rng.integers(2**32))}
    if not binary:
        splits = GroupKFold(folds, **options).split(response, groups=groups)
    elif len(np.unique(groups)) == len(groups):
        splits = StratifiedKFold(folds, **options).split(response, response)
    else:
        splits = StratifiedGroupKFold(folds, **options).split(response, response, groups)
    assigned = np.empty(len(response), int)
    for fold, (_, tested) in enumerate(splits):
        assigned[order[tested]] = fold
    return assigned


def split_off(sample: Sample, groups: Integers, tested: Integers) -> Split:
    """Drops adjustment columns that say nothing new in training, like an absent level's."""
    columns = np.ones(sample.adjustment.shape[1], bool)
    columns[redundant_columns(sample.adjustment[~tested])] = False
    adjustment = sample.adjustment[:, columns]
    training = Sample(
        sample.weights[~tested], adjustment[~tested], sample.response[~tested], sample.binary
    )
    return Split(
        training,
        groups[~tested],
        np.clip(sample.weights[tested], *trusted_range(training.weights)),
        adjustment[tested],
    )
