"""The report of a screen."""

import pandas as pd
import xarray as xr

from bnsp_dask.errors import listing
from bnsp_dask.presentation import subjects
from bnsp_dask.presentation.content import Content, Section, counted, percent, picture, table
from bnsp_dask.screening import plots
from bnsp_dask.screening.peaks import CLUMP_BASES, CLUMP_SQUARE, CLUMPED
from bnsp_dask.screening.tables import count_untested, lead_table
from bnsp_dask.screening.variables import GENOME_WIDE, Attributes
from bnsp_dask.spaces import space_of

WORKS = {
    "Naiman and Priebe 2001": "Computing scan statistic p values using importance sampling, with "
    "applications to genetics and medical image analysis. Journal of Computational and Graphical "
    "Statistics.",
    "Thornton and McPeek 2007": "Case-control association testing with related individuals: a more "
    "powerful quasi-likelihood score test. American Journal of Human Genetics.",
}
_HEADINGS = {
    "variant": "Variant",
    "locus": "Position",
    "alleles": "Counted / other",
    "frequency": "Frequency",
    "variant_p": "p, anywhere",
    "peak": "Peak",
    "peak_region": "Region",
    "peak_effect": "Effect",
    "peak_standard_error": "Standard error",
    "clumped": "Variants in clump",
}


def content(result: xr.Dataset) -> Content:
    attrs, leads, unit = Attributes.of(result), lead_table(result), space_of(result).unit
    hits = int(result["significant"].values.sum())
    outcome = f"No variant reaches the threshold of {attrs.threshold:.2g}."
    if hits:
        outcome = (
            f"Within the threshold of {attrs.threshold:.2g}: {counted(hits, 'variant')} in "
            f"{counted(len(leads), 'clump')}, led by {listing(leads['variant'])}."
        )
    pictures = [
        picture(plots.manhattan(result), "Each variant's p-value. The line is the threshold."),
        picture(
            plots.qq(result),
            "The p-values against chance. Linked variants stray further than the 95% band.",
        ),
    ]
    return Content(
        title=f"Screen of {attrs.genotypes}",
        findings=[
            f"In {attrs.sample}, {counted(attrs.variants_tested, 'variant')} were tested against "
            f"{counted(attrs.voxels_screened, unit)}{subjects.adjusting(attrs)}.",
            outcome,
            f"The genomic inflation is {attrs.inflation:.2f}, where chance gives 1.",
        ],
        accuracy=f"The p-values rest on {attrs.null_variants:,} simulated null variants.",
        sections=[Section("All variants", pictures), *_leads(result, leads)],
        methods=" ".join(_methods(result)),
        works=WORKS,
    )


def _leads(result: xr.Dataset, leads: pd.DataFrame) -> list[Section]:
    title, space = "Leading variants", space_of(result)
    if leads.empty:
        title, leads = "The strongest variants, none significant", lead_table(result, CLUMPED)[:10]
    if leads.empty:
        return []
    ends = leads[[f"peak_{x}" for x in getattr(space, "position", ()) if f"peak_{x}" in leads]]
    words = getattr(space, "in_words", None)
    leads = leads.assign(
        locus=leads["chromosome"] + ":" + leads["position"].astype(str),
        alleles=leads["counted"] + " / " + leads["other"],
        peak=list(map(words, ends.to_numpy())) if words else leads["peak_feature"],
    )
    caption = (
        "The effect is per counted allele, in the input's units. It is taken at the peak of a "
        "search, and so is larger than a new cohort would show."
    )
    return [Section(title, [table(leads, _HEADINGS, caption)])]


def _methods(result: xr.Dataset) -> list[str]:
    attrs, space = Attributes.of(result), space_of(result)
    settings, untested = attrs.settings, count_untested(result)
    sentences = [
        f"We screened {attrs.sample} for additive effects of variants{subjects.adjusting(attrs)}.",
        f"We kept biallelic variants with a minor allele frequency of at least {settings.maf:g}, "
        f"{settings.min_count} copies, and at most {percent(settings.max_missing)} of calls "
        f"missing{f' (left out: {untested})' if untested else ''}. A missing call got the mean.",
        f"At each {space.unit} with {percent(settings.min_coverage)} of the subjects, residuals "
        "were replaced by normal scores, and adjusted again.",
        *subjects.coding_sentences(attrs),
    ]
    if attrs.dependence:
        sentences.append(
            f"The scans were of {attrs.dependence}. We took each person's visits together, and "
            "decorrelated relatives' genotypes by their kinship, as measured on the variants "
            "(Thornton and McPeek 2007)."
        )
    rule = "genome-wide" if attrs.threshold == GENOME_WIDE else "Bonferroni's at 0.05"
    return [
        *sentences,
        f"A variant's statistic was its largest absolute correlation with any {space.unit}. Its "
        f"p-value came from importance sampling of {attrs.null_variants:,} null variants in the "
        "same data (Naiman and Priebe 2001), interpolated between their allele counts.",
        f"The threshold, {attrs.threshold:.2g}, was {rule}. Variants were clumped within "
        f"{CLUMP_BASES / 1e6:g} Mb at an r² of {CLUMP_SQUARE:g}. Effects at the peaks are by least "
        "squares on the untransformed values"
        + (", with standard errors clustered by family or person." if attrs.dependence else "."),
        *subjects.closing_sentences(attrs),
    ]
