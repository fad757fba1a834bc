"""From a variant's allele counts to its column in a design."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

Variant = dict[str, Any]  # as a store's attribute `variants` describes it


def oriented(dosages: Any, variant: Mapping[str, Any]) -> tuple[Any, Variant]:
    """Count the allele that the coding refers to.

    For dominant and recessive that is the minor one, unless the user named one. Formats differ in
    which they count, and the other allele gives another model.
    """
    if variant.get("major") and variant["coding"] in ("dominant", "recessive"):
        return 2 - dosages, _of_other_allele(variant)
    return dosages, dict(variant)


def code_variant(dosages: pd.Series, variant: Mapping[str, Any]) -> tuple[pd.Series, Variant]:
    """Code a variant, and describe it. All codings but the additive round imputed dosages."""
    dosages, described = oriented(dosages, variant)
    described.pop("major", None)
    coding, calls = variant["coding"], dosages.round()
    if coding == "genotypic":
        levels = {n: f"{n}{variant['counted']}" for n in range(3)}
        return calls.map(levels).astype(object), described
    codes = {"additive": dosages, "dominant": np.minimum(calls, 1), "recessive": calls // 2}
    return codes[coding], described


def _of_other_allele(variant: Mapping[str, Any]) -> Variant:
    counted = variant["other"] or f"not {variant['counted']}"  # a .raw file names only one
    return {"counted": counted, "other": variant["counted"], "coding": variant["coding"]}


def counting_as(variant: Mapping[str, Any], fitted: Mapping[str, Any]) -> Variant:
    """Have a new cohort's variant refer to a fit's allele, whichever is the minor one there."""
    swapped = _of_other_allele(variant)["counted"] == fitted["counted"]
    return {**variant, "major": swapped}
