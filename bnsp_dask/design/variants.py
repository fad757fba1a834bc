"""From a variant's allele counts to its column in a design."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

Variant = dict[str, Any]  # as a store's attribute `variants` describes it


def code_variant(dosages: pd.Series, variant: Mapping[str, Any]) -> tuple[pd.Series, Variant]:
    """Code a variant, and describe it with the allele that the coding refers to.

    Dominant and recessive refer to the minor allele, unless the user named one: formats differ in
    which they count, and the other allele gives another model. Only additive keeps dosages unrounded.
    """
    described = {key: value for key, value in variant.items() if key != "major"}
    if variant.get("major") and variant["coding"] in ("dominant", "recessive"):
        dosages, described = 2 - dosages, of_other_allele(described)
    coding, calls = variant["coding"], dosages.round()
    if coding == "genotypic":
        levels = {n: f"{n}{variant['counted']}" for n in range(3)}
        return calls.map(levels).astype(object), described
    codes = {"additive": dosages, "dominant": np.minimum(calls, 1), "recessive": calls // 2}
    return codes[coding], described


def of_other_allele(variant: Mapping[str, Any]) -> Variant:
    counted = variant["other"] or f"not {variant['counted']}"  # a .raw file names only one
    return {**variant, "counted": counted, "other": variant["counted"]}


def counting_as(variant: Mapping[str, Any], fitted: Mapping[str, Any]) -> Variant:
    """Have a new cohort's variant refer to a fit's allele, whichever is the minor one there."""
    swapped = of_other_allele(variant)["counted"] == fitted["counted"]
    return {**variant, "major": swapped}
