"""What a result records of its design."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import pandas as pd

from bnsp_dask.analysis import ResultAttributes
from bnsp_dask.design.coding import Basis, Coding
from bnsp_dask.errors import listing
from bnsp_dask.storage.opening import Published
from bnsp_dask.storage.variables import PARTICIPANTS, data, is_cohort, label

NO_DATA = "no data"
# Format 1 has the attribute subjects_left_out instead, so they are optional.
PARTICIPANT_VARIABLES = (
    label(f"{PARTICIPANTS}/subject", "subject", "Each scan of the cohort", optional=True),
    label(f"{PARTICIPANTS}/participant_id", "subject", "Whose scan it is", optional=True),
    data(f"{PARTICIPANTS}/left_out", "subject", "Why it was not fitted, or empty", "str", True),
)
SCAN_WEIGHT = data(
    f"{PARTICIPANTS}/weight",
    "subject",
    "1, or less for a noisy scan; NaN if left out",
    optional=True,
)


def without_ids(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Give root attributes with format 1's list of those left out replaced by counts."""
    cleaned = dict(attributes)
    if (listed := cleaned.pop("subjects_left_out", None)) is not None:
        reasons = (
            listed.values() if is_cohort(cleaned["kind"]) else _of_those_with_data(listed).values()
        )
        cleaned["left_out"] = dict(Counter(reasons))
    return cleaned


def _of_those_with_data(listed: Mapping[str, str]) -> dict[str, str]:
    return {who: why for who, why in listed.items() if why != NO_DATA}


def who_was_left_out(result: Published) -> pd.Series | None:
    """Give the reason by id, or None if the result is of no cohort."""
    if (listed := result.attributes.get("subjects_left_out")) is not None:
        return pd.Series(_of_those_with_data(listed), dtype=object)
    if f"{PARTICIPANTS}/left_out" not in result.paths:
        return None
    reasons = result.dataset(PARTICIPANTS)["left_out"].compute(scheduler="synchronous").to_series()
    return reasons[reasons != ""]


class DesignAttributes(ResultAttributes):
    subjects_used: int  # scans
    # Format 1 has none of the next four.
    people: int | None = None
    grouped_by: str | None = None
    groups: int | None = None  # of dependent scans; someone with no relatives is one
    coding: dict[str, list[Basis]] | None = None  # of each term, and of the adjustment
    left_out: dict[str, int]  # by reason
    participants_table: dict[str, Any] | None = None  # format 1 does not say
    adjusted_for: list[str]
    reference_levels: dict[str, str]
    variants: dict[str, dict[str, Any]]
    scan_cautions: tuple[str, ...] = ()
    scans_weighing_less: int = 0

    @classmethod
    def of(cls, result: Any) -> Self:
        return cls.model_validate(without_ids(result.attrs))

    def list_cautions(self, result: Any) -> list[str]:
        return list(self.scan_cautions)

    @property
    def dependence(self) -> str:
        """Which scans are dependent, as in "60 people in 31 groups of family_id", or nothing."""
        people, groups = self.people or self.subjects_used, self.groups or self.subjects_used
        if groups < people:
            return f"{people:,} people in {groups:,} groups of {self.grouped_by}"
        return f"{people:,} people" if people < self.subjects_used else ""

    @property
    def sample(self) -> str:
        """How many were fitted, in words. With repeat visits, a row is a scan and no subject."""
        has_visits = (self.people or self.subjects_used) < self.subjects_used
        return f"{self.subjects_used:,} {'scans' if has_visits else 'subjects'}"

    def describe_design(self) -> dict[str, str]:
        """Give the design's lines of `bnsp info`."""
        table = ""
        if used := self.participants_table:
            changed = f", changed by {used['changed_by']}" if used["changed_by"] else ""
            table = f"the cohort's{changed} ({used['fingerprint'][:12]})"
        return describe_subjects(self.subjects_used, self.left_out, self.variants) | {
            "Dependent scans": self.dependence and f"{self.subjects_used:,} of {self.dependence}",
            "Noisy scans": f"{less:,} weigh less" if (less := self.scans_weighing_less) else "",
            "Participants table": table,
            "Adjusted for": listing(self.adjusted_for),
            "Reference levels": listing(
                f"{term}: {to}" for term, to in self.reference_levels.items()
            ),
        }


class CodingAttributes(DesignAttributes):
    """A design's attributes, with the levels and means that code new subjects' adjustment."""

    levels: dict[str, list[str]]
    adjustment_means: list[float]

    @property
    def adjustment_coding(self) -> Coding:
        if self.coding is not None:
            return {name: self.coding[name] for name in self.adjusted_for}
        # In format 1 each is a plain column.
        coding, means = {}, iter(self.adjustment_means)
        for name in self.adjusted_for:
            basis = Basis(name, levels=tuple(self.levels.get(name, ())))
            coding[name] = [replace(basis, means=tuple(next(means) for _ in basis.labels))]
        return coding

    @property
    def adjusted_columns(self) -> list[str]:
        bases = (basis for term in self.adjustment_coding.values() for basis in term)
        return list(dict.fromkeys(basis.column for basis in bases))


def describe_subjects(
    count: int, left_out: Mapping[str, int], variants: Mapping[str, Any]
) -> dict[str, str]:
    """Give the lines of `bnsp info` on who is in a store."""
    return {
        "Subjects": str(count),
        "Left out": listing(f"{count:,} with {why}" for why, count in left_out.items()),
        "Variants": listing(map(_variant, variants, variants.values()), 30),
    }


def _variant(name: str, variant: dict[str, Any]) -> str:
    imputed = f"; imputed calls: {variant['imputed']}" if variant.get("imputed") else ""
    return f"{name} (counts {variant['counted']}, {variant['coding']}{imputed})"
