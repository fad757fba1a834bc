"""The options of the ingests, and the list of them."""

import importlib
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from bnsp_dask.options import (
    ID_COLUMN_HELP,
    MISSING_HELP,
    Checked,
    Codes,
    Coding,
    Command,
    Execution,
    Names,
    Output,
    ParticipantsTable,
    Usage,
    option,
)

_FRAME = "path or pandas.DataFrame"
_Genotypes = Annotated[Any, Usage("FILE", "path", source="subjects")]
_Files = Annotated[Any, Usage("FILE...", "path, pattern, list or dict", True, "subjects", True)]
_Features = Annotated[
    Any, Usage("FILE...", "path, pandas.DataFrame or list", True, "subjects", True)
]
_Ids = Annotated[Any, Usage("LIST", "path or list of str", source="subjects")]
_Table = Annotated[Any, Usage("TABLE", _FRAME, source="layout")]
_Image = Annotated[Any, Usage("IMG", "path or nibabel image", source="layout")]


@dataclass(frozen=True)
class Ingest:
    """A way to make a cohort. Its module has the public function, and `check`."""

    name: str  # of its command, and of its table in a pipeline file
    kind: str  # of its store
    settings: type[Checked]
    module: str
    summary: str = ""

    @property
    def command(self) -> Command:
        function = f"{self.module}:ingest_{self.name}"
        return Command(
            f"ingest {self.name}", self.summary, function, (self.settings, Destination, Execution)
        )

    def check(self, runner: Any, settings: Checked, destination: "Destination") -> Any:
        """Read and check all the sources, and give the `Intake` to write."""
        return importlib.import_module(self.module).check(runner, settings, destination)


class Destination(Output):
    append: bool = option(False, "Add the new subjects to the cohort.")
    not_offered = ("revise",)
    revise: bool = False  # for a pipeline's append: take the table as it now is, changes and all


class IngestSettings(Checked):
    """The options that make a cohort's participants table. No image need be read if they change."""

    participants: ParticipantsTable = option(
        ..., "TSV, CSV or xlsx with a row per person or visit. Several are joined, or stacked."
    )
    id_column: Names = option((), ID_COLUMN_HELP)
    missing: Codes = option((), MISSING_HELP)
    columns: Names = option((), "Those to copy into the cohort; * is a wildcard. By default all.")
    categorical: Names = option((), "Columns whose numbers are codes.")
    genotypes: _Genotypes = option(None, "PLINK .bed, .pgen or .raw, BGEN, or VCF.")
    variants: Names = option(
        (), "Ids, wildcards, positions, regions or a file that lists them. rs2=A counts allele A."
    )
    coding: Coding = option("additive", "How fits code the variants.")


class FileSettings(IngestSettings):
    """The options of the ingests that take a file for each subject, or a stack."""

    files: _Files = option(None, "Files with an id in their path, or a stack.")
    subjects: _Ids = option(None, "A stack's ids, one a line, in its order.")
    file_column: str | None = option(None, "A column of paths, in place of the files.")


class ConnectomeSettings(FileSettings):
    nodes: _Table = option(None, "A table of the regions, or desikan68.")
    key: str | None = option(None, "The variable to read from .mat or .npz.")
    symmetrize: bool = option(False, "Take the mean of the two directions.")
    transform: Literal["log1p", "fisher-z"] | None = option(None, "Apply this to every weight.")


class ImageSettings(FileSettings):
    mask: _Image = option(None, "Voxels to keep. By default those with a value in any subject.")
    mask_threshold: float | None = option(None, "Keep the voxels where the mask is above this.")
    atlas: _Image = option(None, "A label image in the same space, on any grid.")
    atlas_labels: _Table = option(None, "The atlas's look-up table.")


class TableSettings(IngestSettings):
    file: _Features = option(..., "Tables with a row for each subject, or long ones as AFQ's.")
    features: Names = option(
        (), "The columns to read; * is a wildcard. By default all that are no covariates."
    )


INGESTS = (
    CONNECTOMES := Ingest(
        "connectomes",
        "connectome cohort",
        ConnectomeSettings,
        "bnsp_dask.cohort.connectomes",
        "Read matrices or edge lists: text, .npy, .npz, .mat or CIFTI.",
    ),
    IMAGES := Ingest(
        "images",
        "image cohort",
        ImageSettings,
        "bnsp_dask.cohort.images",
        "Read an image per subject, or one 4D image: NIfTI, MGH, AFNI or MINC.",
    ),
    TABLE := Ingest(
        "table",
        "table cohort",
        TableSettings,
        "bnsp_dask.cohort.features",
        "Read a table of features, such as tract profiles.",
    ),
)
