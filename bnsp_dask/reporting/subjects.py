"""What all fits of a cohort share: who was fitted, and how their covariates were coded."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from bnsp_dask.errors import listing
from bnsp_dask.reporting.content import Section, counted, table

_MOST_IDS = 200


def left_out_section(attrs: Mapping[str, Any]) -> Section:
    used, left_out = counted(attrs["subjects_used"], "subject"), attrs["subjects_left_out"]
    if not left_out:
        return Section("Who was left out", [f"All {used} of the cohort were analysed."])
    reasons = pd.DataFrame(
        {"reason": reason, "count": len(own), "ids": listing(own.index, _MOST_IDS)}
        for reason, own in pd.Series(left_out).pipe(lambda why: why.groupby(why))
    ).sort_values("count", ascending=False)
    headings = {"reason": "Reason", "count": "Subjects", "ids": "Participants"}
    return Section(
        "Who was left out",
        [
            f"Of the cohort, {used} were analysed, and {len(left_out):,} left out.",
            table(reasons, headings, "Those left out, by reason."),
        ],
    )


def trait(attrs: Mapping[str, Any]) -> str:
    classes = attrs["classes"]
    return attrs["response"] + (f" ({classes[1]} against {classes[0]})" if classes else "")


def adjusting(attrs: Mapping[str, Any]) -> str:
    """A clause that ends a sentence, or nothing."""
    names = attrs["adjusted_for"]
    return f", adjusting for {listing(names, 30)}" if names else ""


def coding_sentences(attrs: Mapping[str, Any]) -> list[str]:
    sentences = []
    if references := attrs["reference_levels"]:
        levels = (f"{level} for {term}" for term, level in references.items())
        sentences.append(f"Reference levels: {listing(levels, 30)}.")
    if variants := attrs["variants"]:
        codings = (
            f"{name} (allele {own['counted']}, {own['coding']}"
            + (f"; {counted(own['imputed'], 'call')} imputed)" if own.get("imputed") else ")")
            for name, own in variants.items()
        )
        sentences.append(f"Variants were coded as {listing(codings, 100)}.")
    return sentences


def closing_sentences(attrs: Mapping[str, Any]) -> list[str]:
    sentences = []
    if attrs.get("fitted_fdr", fdr := attrs["settings"]["fdr"]) != fdr:
        sentences.append(
            f"The level {fdr:g} was chosen after the fit, which was run at {attrs['fitted_fdr']:g}."
        )
    if not attrs["converged"]:
        sentences.append(f"The fit did not converge: {'; '.join(attrs['convergence_faults'])}.")
    version = attrs["versions"]["bnsp-dask"]
    return [*sentences, f"The analysis used bnsp-dask {version}, with seed {attrs['seed']}."]
