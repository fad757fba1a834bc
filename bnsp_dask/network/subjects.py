"""Who is fitted, on what response, and with what adjustment."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.design.coding import (
    Coded,
    as_level,
    code_terms,
    require_enough_subjects,
    require_independent,
    select_columns,
)
from bnsp_dask.design.participants import Participants
from bnsp_dask.errors import BnspError, listing, suggestion
from bnsp_dask.network.model import Sample, usable_edges
from bnsp_dask.network.settings import NetworkSettings
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.opening import Published
from bnsp_dask.storage.variables import chunk_count, chunk_slice

SPARE_SUBJECTS = 9
LEAST_IN_A_CLASS = 3


class Subjects(NamedTuple):
    used: Integers  # a mask over the cohort
    response: Floats
    adjustment: Coded
    attributes: dict[str, Any]

    @property
    def binary(self) -> bool:
        return self.attributes["classes"] is not None

    def save(self, draft: Draft) -> None:
        arrays = {"response": self.response, "adjustment": self.adjustment.matrix}
        draft.save("subjects", {"used": self.used, "binary": self.binary, **arrays})


def load_sample(draft: Draft, cohort: Published) -> Sample:
    saved = draft.load("subjects")
    return Sample(weights=cohort.read("weight", ...)[saved.pop("used")], **saved)


def select_one(table: pd.DataFrame, pattern: str) -> str:
    name, *others = select_columns(table, [pattern])
    if others:
        raise BnspError(f"{pattern!r} must be one column, not {listing([name, *others])}.")
    return name


def select_subjects(
    participants: Participants, settings: NetworkSettings, also: Sequence[str] = ()
) -> Subjects:
    """The subjects who have the response, the adjustment, and the columns in `also`."""
    table = participants.table
    name, adjust = select_one(table, settings.response), select_columns(table, settings.adjust)
    used, left_out = participants.complete([name, *adjust, *also], response=name)
    response, classes = _code_response(table[name][used], settings)
    adjustment = code_terms(table[used], adjust)
    require_enough_subjects(len(response), adjustment, SPARE_SUBJECTS)
    require_independent(adjustment, Coded(response[:, None], [name], {name: 1}, {}))
    attributes = {
        "seed": settings.seed,
        "response": name,
        "classes": classes,
        "adjusted_for": adjust,
        "variants": participants.variants_among([name, *adjust], used),
        "adjustment_means": adjustment.matrix.mean(axis=0).tolist(),
        "levels": adjustment.levels,
        "reference_levels": adjustment.reference_levels,
        "subjects_used": len(response),
        "subjects_left_out": left_out,
    }
    return Subjects(used, response, adjustment, attributes)


def _code_response(column: pd.Series, settings: NetworkSettings) -> tuple[Floats, list[str] | None]:
    """A two-valued column is a binary trait. Its classes are given with the positive one last."""
    name, values = column.name, [as_level(value) for value in sorted(column.unique())]
    if len(values) == 1:
        raise BnspError(f"The response {name} is constant: its one value or class is {values[0]}.")
    if len(values) > 2:
        if not pd.api.types.is_numeric_dtype(column):
            raise BnspError(
                "The response must be numeric or have two classes, "
                f"but {name} holds {listing(values)}."
            )
        if settings.positive is not None:
            raise BnspError(f"--positive needs a response with two classes, and {name} is numeric.")
        return column.to_numpy(float), None
    if settings.preset == "paper":
        raise BnspError(
            f"{name} has two classes, and the paper's prior is for numeric traits only."
        )
    positive = settings.positive or values[1]
    if positive not in values:
        raise BnspError(f"{name} has no class {positive!r}. {suggestion(positive, values)}")
    labels = column.map(as_level)
    if (counts := labels.value_counts()).min() < LEAST_IN_A_CLASS:
        raise BnspError(
            f"Too few subjects: class {counts.idxmin()} of {name} has {counts.min()}, "
            f"and needs {LEAST_IN_A_CLASS}."
        )
    return (labels == positive).to_numpy(float), sorted(values, key=lambda v: v == positive)


def require_an_edge(cohort: Published, edges: int, used: Integers) -> None:
    blocks = (np.s_[:, chunk_slice("edge", n)] for n in range(chunk_count("edge", edges)))
    if not any(usable_edges(cohort.read("weight", block)[used]).any() for block in blocks):
        raise BnspError("No edge varies between subjects and has a value in all of them.")
