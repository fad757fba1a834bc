"""What a fit and a cross-validation of a trait both start with."""

import logging
from typing import Any

import numpy as np

from bnsp_dask.cohort.opening import Cohort
from bnsp_dask.cohort.values import spans
from bnsp_dask.design.coding import redundant_columns, require_independent
from bnsp_dask.design.dependence import Nesting
from bnsp_dask.errors import BnspError, listing
from bnsp_dask.fitting import BaseFit
from bnsp_dask.io.names import select_columns
from bnsp_dask.network.dependence import averaging_matrix, level_to_average
from bnsp_dask.network.likelihoods import Likelihood, choose_likelihood, unordered_classes
from bnsp_dask.network.memory import task_bytes
from bnsp_dask.network.regression import Sample
from bnsp_dask.network.settings import NetworkSettings
from bnsp_dask.network.weights import NO_EDGE, Weights
from bnsp_dask.options import Settings, split_names
from bnsp_dask.storage.draft import SUBJECTS, Draft
from bnsp_dask.storage.opening import Published

logger = logging.getLogger(__name__)

LEAST_DOF = 9
_CHECKED_AT_ONCE = 128  # edges
_SCANS = f"{SUBJECTS}/scans"


class TraitFit(BaseFit):
    """A run on one trait of a connectome cohort. It makes the design and codes the response."""

    def __init__(self, cohort: Cohort, settings: NetworkSettings) -> None:
        self.cohort, self.settings = cohort, settings
        self.design = design = cohort.design(
            settings, response=settings.response, least_dof=LEAST_DOF
        )
        self.likelihood = choose_likelihood(design.table[design.response], settings)
        self.response = self.likelihood.code(design.table[design.response])
        require_independent(design.adjustment, {self.likelihood.trait: self.response[:, None]})
        self.averaged_within = level_to_average(design.nesting, self.response)
        if self.averaged_within:
            self._check_averages()
        if settings.preset == "paper":
            self.require_numeric("the paper's prior")
        self.size = f"{design.subjects:,} subjects, {cohort.space.size:,} edges"
        self.task_bytes = task_bytes(len(design.rows), cohort.space.size, self.likelihood, settings)

    @classmethod
    def split(cls, cohort: Cohort, settings: NetworkSettings) -> list[tuple[str, Settings]]:
        """Make a run of each trait, and of each class of one that has more than two."""
        names, table = cohort.participants.names, cohort.participants.table
        parts: list[tuple[str, Settings]] = []
        asked = (
            [settings.response] if settings.response in names else split_names(settings.response)
        )
        traits = select_columns(names, asked or [settings.response])
        for trait in traits:
            one = settings if len(traits) == 1 else settings.model_copy(update={"response": trait})
            classes = []
            if one.positive is None and len(unordered_classes(table[trait], one)) > 2:
                fitted = cohort.design(one, response=trait, least_dof=LEAST_DOF).table[trait]
                classes = unordered_classes(fitted, one)
            if len(classes) <= 2:
                parts.append((trait, one))
                continue
            for each in classes:
                parts.append((f"{trait}-{each}", one.model_copy(update={"positive": each})))
        return parts if len(parts) > 1 else []

    def _check_averages(self) -> None:
        """Check the adjustment again, for a fit that has one row for each family or person."""
        design, adjustment = self.design, self.design.adjustment
        unit = getattr(design.nesting, str(self.averaged_within))
        averaging = averaging_matrix(
            unit, self.response, np.ones(len(unit)), self.likelihood.classifies
        )
        means = (averaging @ adjustment.matrix).round(10)
        level = design.grouped_by if self.averaged_within == "family" else "person"
        cause = (
            f"{design.response} hardly varies within a {level}, so each one's scans are averaged"
        )
        if len(means) < (needed := 1 + means.shape[1] + LEAST_DOF):
            raise BnspError(f"{cause}. That leaves {len(means)}, and the model needs {needed}.")
        if lost := [adjustment.coefficients[n] for n in redundant_columns(means)]:
            raise BnspError(f"{cause}. Leave out {listing(lost)}, which then tells no one apart.")
        logger.info("%s.", cause)

    def require_numeric(self, method: str) -> None:
        if self.likelihood.latent:
            raise BnspError(
                f"{self.likelihood.trait} has classes, and {method} is for numeric traits only."
            )

    def check_values(self) -> None:
        blocks = spans(slice(0, self.cohort.space.size), _CHECKED_AT_ONCE)
        parts = (self.cohort.read(block)[self.design.rows] for block in blocks)
        if not any(Weights.of(part).fitted.any() for part in parts):
            raise BnspError(NO_EDGE)

    def save_subjects(self, draft: Draft) -> None:
        arrays: dict[str, Any] = {
            "response": self.response,
            "adjustment": self.design.adjustment.matrix,
        }
        arrays |= self.design.nesting._asdict() | {"averaged_within": self.averaged_within or ""}
        draft.save(_SCANS, {"rows": self.design.rows, "kept": self.design.kept, **arrays})

    @property
    def attributes(self) -> dict[str, Any]:
        """The fields of `TraitAttributes`."""
        trait: dict[str, Any] = {
            "response": self.likelihood.trait,
            "classes": self.likelihood.classes,
            "rest": self.likelihood.rest,
        }
        trait["averaged_within"] = self.averaged_within
        return self.design.coding_attributes | trait | {"likelihood_name": self.likelihood.name}


def load_sample(
    draft: Draft, cohort: Published, likelihood: Likelihood, edges: slice = slice(None)
) -> Sample:
    """Read the subjects that `save_subjects` kept, with their connectomes or some edges of them."""
    saved = draft.load(_SCANS)
    weights, rows = cohort.read("weight", np.s_[:, edges]), saved.pop("rows")
    nesting = Nesting(saved.pop("person"), saved.pop("family"))
    saved["averaged_within"] = saved["averaged_within"] or None
    return Sample(
        weights if rows.all() else weights[rows], likelihood=likelihood, nesting=nesting, **saved
    )
