"""`bnsp ingest`."""

from typing import Annotated

import typer

import bnsp_dask as bnsp
from bnsp_dask.cli.options import (
    Cluster,
    Out,
    Overwrite,
    Scheduler,
    Workers,
    argument,
    names_option,
    option,
)
from bnsp_dask.cli.printing import print_info

app = typer.Typer(help="Read a cohort's files into a store.", no_args_is_help=True)

Files = Annotated[
    list[str] | None, argument("Files with an id in their path, or a stack.", "FILE...")
]
Participants = Annotated[str, option("TSV, CSV or xlsx with a column participant_id.", "TABLE")]
Subjects = Annotated[str | None, option("A stack's ids, one a line, in its order.", "LIST")]
FileColumn = Annotated[str | None, option("A column of paths, in place of FILE...", "COL")]
Categorical = Annotated[
    list[str] | None, names_option("Columns whose numbers are codes.", "site,scanner")
]
Genotypes = Annotated[str | None, option("PLINK .bed or .raw, or VCF.", "FILE")]
Variants = Annotated[
    list[str] | None, names_option("Those to read; rs2=A counts allele A.", "rs1,rs2")
]
Coding = Annotated[
    str | None, option("additive (default), dominant, recessive or genotypic.", "NAME")
]
Append = Annotated[bool, typer.Option("--append", help="Add the new subjects to the cohort.")]


@app.command()
def connectomes(
    participants: Participants,
    out: Out,
    files: Files = None,
    nodes: Annotated[str | None, option("A table of the regions, or desikan68.", "TABLE")] = None,
    key: Annotated[str | None, option("The variable to read from .mat or .npz.", "NAME")] = None,
    symmetrize: Annotated[
        bool, typer.Option("--symmetrize", help="Take the mean of the two directions.")
    ] = False,
    transform: Annotated[str | None, option("log1p or fisher-z.", "NAME")] = None,
    subjects: Subjects = None,
    file_column: FileColumn = None,
    categorical: Categorical = None,
    genotypes: Genotypes = None,
    variants: Variants = None,
    coding: Coding = None,
    append: Append = False,
    overwrite: Overwrite = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
    cluster: Cluster = None,
) -> None:
    """Read matrices or edge lists: text, .npy, .npz or .mat."""
    bnsp.ingest_connectomes(**locals())
    print_info(out)


@app.command()
def images(
    participants: Participants,
    out: Out,
    files: Files = None,
    mask: Annotated[
        str | None, option("Voxels to keep. Default: those with a value in any subject.", "IMG")
    ] = None,
    atlas: Annotated[
        str | None, option("A label image in the same space, on any grid.", "IMG")
    ] = None,
    atlas_labels: Annotated[str | None, option("Its columns index and name.", "TABLE")] = None,
    subjects: Subjects = None,
    file_column: FileColumn = None,
    categorical: Categorical = None,
    genotypes: Genotypes = None,
    variants: Variants = None,
    coding: Coding = None,
    append: Append = False,
    overwrite: Overwrite = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
    cluster: Cluster = None,
) -> None:
    """Read a NIfTI image per subject, or one 4D image."""
    bnsp.ingest_images(**locals())
    print_info(out)


@app.command()
def table(
    file: Annotated[
        str, argument("A row for each subject, and a column for each feature.", "FILE")
    ],
    participants: Participants,
    out: Out,
    categorical: Categorical = None,
    genotypes: Genotypes = None,
    variants: Variants = None,
    coding: Coding = None,
    append: Append = False,
    overwrite: Overwrite = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
    cluster: Cluster = None,
) -> None:
    """Read a table of features, such as tract profiles."""
    bnsp.ingest_table(**locals())
    print_info(out)
