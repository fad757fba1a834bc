"""What a screen's result holds."""

import xarray as xr

from bnsp_dask.design.attributes import PARTICIPANT_VARIABLES, SCAN_WEIGHT, DesignAttributes
from bnsp_dask.screening.settings import ScreenSettings
from bnsp_dask.spaces import SPACES, coordinates_of
from bnsp_dask.storage.variables import Variable, data, label

# Why a variant has no p-value. Its place here is its code in `untested`.
UNTESTED = ("", "too rare", "too often missing", "multi-allelic", "explained by the adjustment")
GENOME_WIDE = 5e-8


def _of_variant(
    name: str, meaning: str, dtype: str = "float32", optional: bool = False
) -> Variable:
    return data(name, "variant", meaning, dtype, optional, chunks={"variant": 2**18})


VARIABLES = (
    label("variant", "variant", "Its id or, if it has none of its own, CHROM:POS:OTHER:COUNTED"),
    label("chromosome", "variant", "As the file names it"),
    label("position", "variant", "In bases", "int64"),
    label("counted", "variant", "The allele that is counted"),
    label("other", "variant", "The other allele"),
    *coordinates_of(space.map_coordinates() for space in SPACES),
    _of_variant("variant_p", "P-value of an effect anywhere in the brain", "float64"),
    _of_variant("significant", "Whether that is within the attribute threshold", "bool"),
    _of_variant("lead", "Number, along variant, of the lead of its clump; -1 for none", "int32"),
    _of_variant("frequency", "Of the counted allele, among those fitted; NaN if untested"),
    _of_variant("missing_share", "Of the people who lack a call"),
    _of_variant(
        "untested",
        "0 if tested, or why not: " + "; ".join(f"{n} {x}" for n, x in enumerate(UNTESTED) if x),
        "int8",
    ),
    _of_variant("peak_voxel", "Number, along voxel, of its peak; -1 if untested", "int32"),
    *(_of_variant(f"peak_{x}", f"The peak's {x}, in mm", optional=True) for x in "xyz"),
    _of_variant("peak_effect", "Least-squares effect there, in image units per counted allele"),
    _of_variant("peak_standard_error", "Its standard error; by families, for dependent scans"),
    _of_variant("peak_p", "Its p-value, which allows for no search over voxels", "float64"),
    *PARTICIPANT_VARIABLES,
    SCAN_WEIGHT,
)


class Attributes(DesignAttributes):
    settings: ScreenSettings
    genotypes: str  # the file's name
    zeros: str
    voxels_screened: int
    variants_listed: int
    variants_tested: int
    threshold: float
    effective_tests: float  # the independent voxels that the brain is worth, at that threshold
    inflation: float  # the median chi-squared of the p-values, over that by chance
    null_variants: int

    def list_cautions(self, result: xr.Dataset) -> list[str]:
        cautions = super().list_cautions(result)
        # Few variants, or linked ones, give any inflation by chance.
        if self.inflation > 1.2 and self.variants_tested >= 10_000:
            cautions.append(
                f"The p-values are inflated {self.inflation:.2f} times. Effects of many variants "
                "can do that, but so do ancestry and relatives. Adjust for genetic principal "
                "components, and give the families."
            )
        return cautions
