"""`bnsp ingest`."""

from typing import Annotated

import typer

import bnsp_dask as bnsp
from bnsp_dask.cli.options import Out, Overwrite, Scheduler, Workers, argument, names_option, option
from bnsp_dask.cli.printing import print_info

app = typer.Typer(help="Read a cohort's files into a store.", no_args_is_help=True)

Files = Annotated[list[str], argument("Files with the subject's id in their path.", "FILE...")]
Participants = Annotated[str, option("TSV or CSV with a column participant_id.", "TABLE")]
Categorical = Annotated[
    list[str] | None, names_option("Columns whose numbers are codes.", "site,scanner")
]


@app.command()
def connectomes(
    files: Files,
    participants: Participants,
    out: Out,
    nodes: Annotated[str | None, option("A table of the regions, or desikan68.", "TABLE")] = None,
    categorical: Categorical = None,
    overwrite: Overwrite = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Read a matrix per subject, or an .npz stack of them."""
    bnsp.ingest_connectomes(**locals())
    print_info(out)


@app.command()
def images(
    files: Files,
    participants: Participants,
    out: Out,
    mask: Annotated[
        str | None, option("Voxels to keep. Default: those with a value in any subject.", "IMG")
    ] = None,
    atlas: Annotated[
        str | None, option("A label image in the same space, on any grid.", "IMG")
    ] = None,
    atlas_labels: Annotated[str | None, option("Its columns index and name.", "TABLE")] = None,
    categorical: Categorical = None,
    overwrite: Overwrite = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Read a NIfTI image per subject."""
    bnsp.ingest_images(**locals())
    print_info(out)
