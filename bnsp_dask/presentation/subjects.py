"""What all reports of a cohort say: who was fitted, and how their covariates were coded."""

import pandas as pd
import xarray as xr

from bnsp_dask.analysis import ResultAttributes
from bnsp_dask.design.attributes import DesignAttributes
from bnsp_dask.design.scans import SCAN_REASONS
from bnsp_dask.errors import listing
from bnsp_dask.presentation.content import Section, counted, table

_MOST_IDS = 200


def left_out_section(attrs: DesignAttributes, named: pd.Series | None) -> Section:
    """Count those left out by reason. `named` gives each one's reason, if their ids are wanted."""
    used, left_out = attrs.sample, attrs.left_out
    if not left_out:
        return Section("Who was left out", [f"All {used} of the cohort were analysed."])
    reasons = pd.DataFrame({"reason": list(left_out), "count": list(left_out.values())})
    if named is not None:
        reasons["ids"] = [listing(named.index[named == why], _MOST_IDS) for why in left_out]
    headings = {"reason": "Reason", "count": "Subjects", "ids": "Participants"}
    return Section(
        "Who was left out",
        [
            f"Of the cohort, {used} were analysed, and {sum(left_out.values()):,} left out.",
            table(
                reasons.sort_values("count", ascending=False),
                headings,
                "Those left out, by reason.",
            ),
        ],
    )


def adjusting(attrs: DesignAttributes) -> str:
    """Word the adjustment as a clause that ends a sentence, or as nothing."""
    names = attrs.adjusted_for
    return f", adjusting for {listing(names, 30)}" if names else ""


def coding_sentences(attrs: DesignAttributes) -> list[str]:
    sentences = []
    if bad := {why: count for why, count in attrs.left_out.items() if why in SCAN_REASONS}:
        causes = listing(f"{count:,} with {why}" for why, count in bad.items())
        sentences.append(f"Automatic quality checks left out some subjects: {causes}.")
    if less := attrs.scans_weighing_less:
        sentences.append(
            f"We gave less weight to {counted(less, 'noisy scan')}, by their residual variance."
        )
    if where := getattr(attrs.settings, "where", None):
        sentences.append(f"We included only subjects with {where}.")
    bases = [basis for term in (attrs.coding or {}).values() for basis in term]
    if splines := {basis.column: basis.knots for basis in bases if basis.function == "spline"}:
        knots = (
            f"{listing((f'{x:.4g}' for x in at), 21)} for {name}" for name, at in splines.items()
        )
        sentences.append(f"Splines were natural and cubic, with knots at {'; '.join(knots)}.")
    if any(len(term) > 1 for term in (attrs.coding or {}).values()):
        sentences.append("Interactions were products of centred columns.")
    if references := attrs.reference_levels:
        levels = (f"{level} for {term}" for term, level in references.items())
        sentences.append(f"Reference levels: {listing(levels, 30)}.")
    if variants := attrs.variants:
        codings = (
            f"{name} (allele {variant['counted']}, {variant['coding']}"
            + (
                f"; {counted(variant['imputed'], 'call')} imputed)"
                if variant.get("imputed")
                else ")"
            )
            for name, variant in variants.items()
        )
        sentences.append(f"Variants were coded as {listing(codings, 100)}.")
    return sentences


def random_intercepts(attrs: DesignAttributes, averaged_within: str | None = None) -> list[str]:
    """Say which scans were dependent, and what had a random intercept."""
    if not attrs.dependence:
        return []
    assert attrs.people is not None and attrs.groups is not None
    sentences, units = [f"The scans were of {attrs.dependence}."], []
    if averaged_within:
        level = "group" if averaged_within == "family" else "person"
        sentences.append(
            f"We averaged each {level}'s scans, as the trait hardly varied among them."
        )
    if attrs.groups < attrs.people and averaged_within != "family":
        units.append("group")
    if attrs.people < attrs.subjects_used and not averaged_within:
        units.append("person")
    if units:
        sentences.append(
            f"Each {' and each '.join(units)} had a random intercept, whose share of the variance "
            "was estimated by restricted maximum likelihood and then held fixed."
        )
    return sentences


def closing_sentences(attrs: ResultAttributes) -> list[str]:
    sentences = []
    if attrs.fitted_fdr not in (None, fdr := getattr(attrs.settings, "fdr", None)):
        sentences.append(
            f"The level {fdr:g} was chosen after the fit, which was run at {attrs.fitted_fdr:g}."
        )
    if not attrs.converged:
        sentences.append(f"The fit did not converge: {'; '.join(attrs.convergence_faults)}.")
    version = attrs.versions["bnsp-dask"]
    return [*sentences, f"The analysis used bnsp-dask {version}, with seed {attrs.settings.seed}."]


def describe_shares(result: xr.Dataset) -> str:
    """Give each component's share of the variance, as a mean over any voxels, or nothing."""
    if "variance_share" not in result:
        return ""
    shares = result["variance_share"].to_series().groupby("component", sort=False).mean()
    return listing(f"{name} {share:.0%}" for name, share in shares.items() if share > 0)
