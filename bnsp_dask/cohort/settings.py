"""The options of the ingests, and the list of them."""

import importlib
from dataclasses import dataclass
from typing import Any, Literal

from bnsp_dask.options import Checked, Command, Execution, Names, Output, option

_TABLE, _IMAGE = "path or pandas.DataFrame", "path or nibabel image"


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


class IngestSettings(Checked):
    participants: Any = option(
        ...,
        "TSV, CSV or xlsx with a column participant_id.",
        "TABLE",
        accepts=_TABLE,
        source="subjects",
    )
    categorical: Names = option((), "Columns whose numbers are codes.", "site,scanner")
    genotypes: Any = option(
        None, "PLINK .bed or .raw, or VCF.", "FILE", accepts="path", source="subjects"
    )
    variants: Names = option((), "The variants to read; rs2=A counts allele A.", "rs1,rs2")
    coding: Literal["additive", "dominant", "recessive", "genotypic"] = option(
        "additive", "How fits code the variants."
    )


class FileSettings(IngestSettings):
    """The options of the ingests that take a file for each subject, or a stack."""

    files: Any = option(
        None,
        "Files with an id in their path, or a stack.",
        "FILE...",
        positional=True,
        accepts="path, pattern, list of them, or data in memory",
        source="subjects",
    )
    subjects: Any = option(
        None,
        "A stack's ids, one a line, in its order.",
        "LIST",
        accepts="path or list of str",
        source="subjects",
    )
    file_column: str | None = option(None, "A column of paths, in place of the files.", "COL")


class ConnectomeSettings(FileSettings):
    nodes: Any = option(
        None, "A table of the regions, or desikan68.", "TABLE", accepts=_TABLE, source="layout"
    )
    key: str | None = option(None, "The variable to read from .mat or .npz.", "NAME")
    symmetrize: bool = option(False, "Take the mean of the two directions.")
    transform: Literal["log1p", "fisher-z"] | None = option(None, "Apply this to every weight.")


class ImageSettings(FileSettings):
    mask: Any = option(
        None,
        "Voxels to keep. By default those with a value in any subject.",
        "IMG",
        accepts=_IMAGE,
        source="layout",
    )
    atlas: Any = option(
        None,
        "A label image in the same space, on any grid.",
        "IMG",
        accepts=_IMAGE,
        source="layout",
    )
    atlas_labels: Any = option(
        None,
        "The atlas's table, with the columns index and name.",
        "TABLE",
        accepts=_TABLE,
        source="layout",
    )


class TableSettings(IngestSettings):
    file: Any = option(
        ...,
        "A row for each subject, and a column for each feature.",
        "FILE",
        positional=True,
        accepts=_TABLE,
        source="subjects",
    )


INGESTS = (
    CONNECTOMES := Ingest(
        "connectomes",
        "connectome cohort",
        ConnectomeSettings,
        "bnsp_dask.cohort.connectomes",
        "Read matrices or edge lists: text, .npy, .npz or .mat.",
    ),
    IMAGES := Ingest(
        "images",
        "image cohort",
        ImageSettings,
        "bnsp_dask.cohort.images",
        "Read a NIfTI image per subject, or one 4D image.",
    ),
    TABLE := Ingest(
        "table",
        "table cohort",
        TableSettings,
        "bnsp_dask.cohort.features",
        "Read a table of features, such as tract profiles.",
    ),
)
