"""What a result records of its design."""

from collections.abc import Mapping
from typing import Any

from bnsp_dask.analysis import ResultAttributes
from bnsp_dask.errors import listing


class DesignAttributes(ResultAttributes):
    subjects_used: int
    subjects_left_out: dict[str, str]
    adjusted_for: list[str]
    reference_levels: dict[str, str]
    variants: dict[str, dict[str, Any]]

    def describe_design(self) -> dict[str, str]:
        """Give the design's lines of `bnsp info`."""
        return describe_subjects(self.subjects_used, self.subjects_left_out, self.variants) | {
            "Adjusted for": listing(self.adjusted_for),
            "Reference levels": listing(
                f"{term}: {to}" for term, to in self.reference_levels.items()
            ),
        }


class CodingAttributes(DesignAttributes):
    """A design's attributes, with the levels and means that code new subjects' adjustment."""

    levels: dict[str, list[str]]
    adjustment_means: list[float]


def describe_subjects(
    count: int, left_out: Mapping[str, str], variants: Mapping[str, Any]
) -> dict[str, str]:
    """Give the lines of `bnsp info` on who is in a store."""
    return {
        "Subjects": str(count),
        "Left out": listing(f"{subject} ({why})" for subject, why in left_out.items()),
        "Variants": listing(map(_variant, variants, variants.values()), 30),
    }


def _variant(name: str, variant: dict[str, Any]) -> str:
    imputed = f"; imputed calls: {variant['imputed']}" if variant.get("imputed") else ""
    return f"{name} (counts {variant['counted']}, {variant['coding']}{imputed})"
