"""The options of the demo, and of a pipeline's simulated cohort."""

from typing import Annotated

from pydantic import Field

from bnsp_dask.cohort.settings import IMAGES, Ingest
from bnsp_dask.options import (
    Checked,
    Command,
    Execution,
    PathArgument,
    Replacing,
    Settings,
    option,
    tables_of,
)


class Ball(Checked):
    centre: tuple[float, float, float]  # mm
    radius: float = Field(default=14.0, gt=0)
    effect: float  # in sds of the noise, per sd of the term


class Simulated(Settings):
    subjects: int = option(58, "Subjects to simulate.", ge=10, le=500)
    snps: int = option(21, "Variants, named snp01 onwards.", ge=0, le=99)
    resolution: int = option(3, "The voxels' size, in mm.", ge=2, le=8)
    effects: Annotated[dict[str, Ball], tables_of(Ball)] = option(
        {}, "For some terms, a ball's centre, radius and effect."
    )


class DemoFolder(Replacing):
    folder: PathArgument = option("bnsp-demo", "Where to write.")


SIMULATED = Ingest("simulated", IMAGES.kind, Simulated, "bnsp_dask.datasets.simulated")
DEMO = Command(
    "demo",
    "Run both analyses on a simulated cohort.",
    "bnsp_dask.datasets.demo:demo",
    (DemoFolder, Settings, Execution),
    "bnsp_dask.datasets.demo:show_demo",
)
