"""Keeping a prepared regression in an unfinished store, for the tasks that follow."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.design.dependence import Nesting
from bnsp_dask.execution.seeds import generator
from bnsp_dask.network.likelihoods import Likelihood
from bnsp_dask.network.regression import Regression, Subjects
from bnsp_dask.network.rotation import Rotation
from bnsp_dask.network.weights import Weights, edge_blocks
from bnsp_dask.storage.draft import SUBJECTS, Draft
from bnsp_dask.storage.metadata import fingerprint

_DISGUISE = f"{SUBJECTS}/disguise"
_OF_SUBJECTS = ("shifts", "log_weight", "prediction", "gain")  # in checkpoints, and in averages
_SCALING = ("edge_scales", "scan_noise", "variance_shares")


def save_regression(draft: Draft, regression: Regression) -> None:
    subjects, rotation = regression.subjects._asdict(), regression.rotation._asdict()
    draft.save("weights", regression.weights._asdict())
    draft.save("scaling", {name: getattr(regression, name) for name in _SCALING})
    draft.save(f"{SUBJECTS}/fitted", subjects)
    design, places = rotation.pop("design"), np.cumsum(fitted := regression.weights.fitted) - 1
    draft.save(f"{SUBJECTS}/rotation", rotation)
    for number, block in enumerate(edge_blocks(len(fitted))):
        draft.save(f"{SUBJECTS}/design/{number}", {"design": design[places[block][fitted[block]]]})


def load_regression(draft: Draft, likelihood: Likelihood) -> Regression:
    subjects, rotation = draft.load(f"{SUBJECTS}/fitted"), draft.load(f"{SUBJECTS}/rotation")
    subjects["nesting"], weights = Nesting(*subjects["nesting"]), load_weights(draft)
    design, filled = np.empty((weights.fitted.sum(), len(rotation["squares"])), np.float32), 0
    for number in range(len(edge_blocks(len(weights.fitted)))):
        block = load_design(draft, number)
        design[filled : filled + len(block)] = block
        filled += len(block)
    return Regression(
        likelihood,
        Subjects(**subjects),
        weights,
        rotation=Rotation(design, **rotation),
        **draft.load("scaling"),
    )


def load_weights(draft: Draft) -> Weights:
    return Weights(**draft.load("weights"))


def load_design(draft: Draft, block: int) -> Floats:
    """Read the rotated design of the fitted edges in one block of all the edges."""
    return draft.load(f"{SUBJECTS}/design/{block}")["design"]


def save_disguise(draft: Draft, subjects: int, *secrets: Any) -> None:
    """Draw an order of the subjects that only someone who knows the `secrets` can draw again."""
    order = generator(int(fingerprint(*secrets), 16), "disguise").permutation(subjects)
    draft.save(_DISGUISE, {"order": order})


def save_disguised(draft: Draft, name: str, arrays: Mapping[str, Any]) -> None:
    """Keep a record that may stay in a result, so that it does not tell whose trait is which."""
    draft.save(name, _reordered(arrays, draft.load(_DISGUISE)["order"]))


def load_disguised(draft: Draft, name: str) -> dict[str, Any]:
    return _reordered(draft.load(name), np.argsort(draft.load(_DISGUISE)["order"]))


def _reordered(arrays: Mapping[str, Any], order: Integers) -> dict[str, Any]:
    return {name: each[order] if name in _OF_SUBJECTS else each for name, each in arrays.items()}
