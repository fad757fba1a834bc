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
    rotation, fitted = regression.rotation, regression.weights.fitted
    draft.save("weights", regression.weights._asdict())
    save_subjects(draft, regression.subjects, *(getattr(regression, name) for name in _SCALING))
    save_rotation(draft, rotation.squares, rotation.root, rotation.slopes)
    places = np.cumsum(fitted) - 1
    for number, block in enumerate(edge_blocks(len(fitted))):
        save_design(draft, number, rotation.design[places[block][fitted[block]]])
    for number, block in enumerate(subject_blocks(len(rotation.axes))):
        save_axes(draft, number, rotation.axes[block])


def subject_blocks(subjects: int) -> list[slice]:
    return edge_blocks(subjects)  # as long as those, so that tiles of both are square


def save_subjects(draft: Draft, subjects: Subjects, *scaling: Floats) -> None:
    draft.save(f"{SUBJECTS}/fitted", subjects._asdict())
    draft.save("scaling", dict(zip(_SCALING, scaling, strict=True)))


def save_rotation(draft: Draft, squares: Floats, root: Floats, slopes: Floats) -> None:
    draft.save(f"{SUBJECTS}/rotation", {"squares": squares, "root": root, "slopes": slopes})


def save_design(draft: Draft, block: int, rows: Floats) -> None:
    draft.save(f"{SUBJECTS}/design/{block}", {"rows": rows})


def save_axes(draft: Draft, block: int, rows: Floats) -> None:
    draft.save(f"{SUBJECTS}/axes/{block}", {"rows": rows})


def load_subjects(draft: Draft) -> Subjects:
    saved = draft.load(f"{SUBJECTS}/fitted")
    return Subjects(**saved)._replace(nesting=Nesting(*saved["nesting"]))


def load_regression(draft: Draft, likelihood: Likelihood) -> Regression:
    subjects, weights = load_subjects(draft), load_weights(draft)
    rest = draft.load(f"{SUBJECTS}/rotation")

    def stacked(name: str, blocks: list[slice], count: int) -> Floats:
        whole, filled = np.empty((count, len(rest["squares"])), np.float32), 0
        for number in range(len(blocks)):
            rows = draft.load(f"{SUBJECTS}/{name}/{number}")["rows"]
            whole[filled : (filled := filled + len(rows))] = rows
        return whole

    design = stacked("design", edge_blocks(len(weights.fitted)), weights.fitted.sum())
    axes = stacked("axes", subject_blocks(count := len(subjects.response)), count)
    rotation = Rotation(design, axes, **rest)
    return Regression(likelihood, subjects, weights, rotation=rotation, **draft.load("scaling"))


def load_weights(draft: Draft) -> Weights:
    return Weights(**draft.load("weights"))


def load_design(draft: Draft, block: int) -> Floats:
    """Read the rotated design of the fitted edges in one block of all the edges."""
    return draft.load(f"{SUBJECTS}/design/{block}")["rows"]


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
