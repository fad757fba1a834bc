"""The options of a screen, and its row in the registry."""

from typing import Annotated, Any, Literal

from bnsp_dask.analysis import Analysis
from bnsp_dask.options import DesignSettings, FitChanges, Usage, option


class ScreenSettings(DesignSettings):
    maf: float = option(
        0.01, "Least frequency of the minor allele, among those fitted.", ge=0, le=0.5
    )
    min_count: int = option(5, "Fewest copies of the minor allele, among those fitted.", ge=2)
    max_missing: float = option(0.1, "Largest share of the people who lack a call.", ge=0, lt=1)
    zeros: Literal["missing", "value"] | None = option(
        None, "What a zero is. By default missing in images, unless it adjoins the voxel's values."
    )
    min_coverage: float = option(0.8, "Share of the subjects that a voxel needs.", gt=0, le=1)
    weigh_scans: bool = option(True, "Weigh noisy scans less, and omit wild values.")


class ScreenChanges(FitChanges):
    genotypes: Annotated[Any, Usage("FILE", "path")] = option(..., "The .bed, .pgen or BGEN file.")


ANALYSIS = Analysis(
    name="screen",
    summary="Test every variant of a genotypes file for an effect anywhere in the brain.",
    package=__package__,
    function="screen",
    kind="screen result",
    settings=ScreenSettings,
    dimension="voxel",
    fit_changes=ScreenChanges,
)
