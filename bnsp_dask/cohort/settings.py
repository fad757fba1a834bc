"""The options of the ingests, and the list of them."""

import importlib
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import model_validator

from bnsp_dask.errors import named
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
    split_names,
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
_Pair = Annotated[Any, Usage("LEFT,RIGHT", "path or list", source="layout", several=True)]
_Mesh = Annotated[
    Any, Usage("LEFT,RIGHT", "str, list or nilearn PolyMesh", source="layout", several=True)
]
BUILT_IN = ("desikan68", "fsaverage5")  # names that stand in for such files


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

    @property
    def file_columns(self) -> tuple[str, ...]:
        return () if self.file_column is None else (self.file_column,)


class ConnectomeSettings(FileSettings):
    nodes: _Table = option(None, "A table of the regions, or desikan68.")
    key: str | None = option(None, "The variable to read from .mat or .npz.")
    symmetrize: bool = option(False, "Take the mean of the two directions.")
    transform: Literal["log1p", "fisher-z"] | None = option(None, "Apply this to every weight.")
    triangle: Literal["upper", "lower", "upper-diagonal", "lower-diagonal"] | None = option(
        None,
        "The files hold vectors of this triangle, row by row. nilearn's are lower-diagonal, or "
        "lower with discard_diagonal.",
    )
    timeseries: Literal["correlation", "partial", "tangent"] | None = option(
        None, "The files hold regions' time series, of which to make this kind of connectome."
    )
    tangent_reference: Annotated[Any, Usage("STORE", "path or xarray.Dataset", source="store")] = (
        option(None, "Take the tangent at the reference of this cohort or fit, to predict from it.")
    )

    @model_validator(mode="after")
    def _is_one_form(self) -> Self:
        if self.timeseries and (self.triangle or self.symmetrize):
            other = named("triangle") if self.triangle else named("symmetrize", True)
            raise ValueError(f"With {named('timeseries')}, leave out {other}")
        of_correlations = self.transform == "fisher-z" and self.timeseries != "tangent"
        if self.timeseries and self.transform and not of_correlations:
            transform = named("transform", self.transform)
            raise ValueError(f"{transform} does not suit {named('timeseries', self.timeseries)}")
        if self.tangent_reference is not None and self.timeseries != "tangent":
            raise ValueError(f"{named('tangent_reference')} needs {named('timeseries', 'tangent')}")
        return self


class SurfaceSettings(FileSettings):
    mesh: _Mesh = option(None, "The hemispheres' midthickness surfaces, or fsaverage5.")
    mask: _Pair = option(None, "Vertices to keep, as zeros and ones or FreeSurfer's .label files.")
    atlas: _Pair = option(None, "Labels on the same mesh: .annot, GIFTI or one .dlabel.nii.")
    atlas_key: str | None = option(
        None, "The atlas's map, by name or from 1, if it has several.", coerce_numbers_to_str=True
    )
    key: str | None = option(
        None,
        "The map to read, by name or from 1, if files have several.",
        coerce_numbers_to_str=True,
    )
    file_column: str | None = option(
        None, "A column of paths, or LEFT,RIGHT, in place of the files."
    )

    @property
    def file_columns(self) -> tuple[str, ...]:
        return tuple(split_names(self.file_column or ""))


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
        "Read matrices, edge lists, vectors or time series: text, .npy, .npz, .mat or CIFTI.",
    ),
    IMAGES := Ingest(
        "images",
        "image cohort",
        ImageSettings,
        "bnsp_dask.cohort.images",
        "Read an image per subject, or one 4D image: NIfTI, MGH, AFNI or MINC.",
    ),
    SURFACES := Ingest(
        "surfaces",
        "surface cohort",
        SurfaceSettings,
        "bnsp_dask.cohort.surfaces",
        "Read maps of the cortex: GIFTI, FreeSurfer's overlays, or CIFTI scalars.",
    ),
    TABLE := Ingest(
        "table",
        "table cohort",
        TableSettings,
        "bnsp_dask.cohort.features",
        "Read a table of features, such as tract profiles.",
    ),
)
