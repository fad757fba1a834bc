"""`python -m tests.storage.specification` rewrites the tables in storage/README.md.

With `--freeze` it also writes the small stores of the current format. Never refreeze a format
that has been released.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from nilearn.surface import InMemoryMesh, PolyMesh

import bnsp_dask as bnsp
from bnsp_dask.storage.variables import FORMAT_VERSION, KINDS, variables_of
from tests.cohorts import as_images, participants, symmetric
from tests.genotype_files import Site, write_genotypes
from tests.surfaces import sulcus

HEADING = "## Variables\n"


def variable_tables():
    lines = [HEADING]
    for kind in KINDS:
        lines += [f"### {kind.capitalize()}\n", "| Variable | Dimensions | Type | Meaning |"]
        lines.append("|---|---|---|---|")
        for entry in variables_of(kind):
            notes = "".join(
                f", {note}" for note in ("coordinate", "optional") if getattr(entry, note)
            )
            cells = (f"`{entry.path}`", ", ".join(entry.dims), entry.dtype + notes, entry.meaning)
            lines.append(f"| {' | '.join(cells)} |")
        lines.append("")
    return "\n".join(lines)


def freeze_screen(out):
    rng = np.random.default_rng(0)
    table = participants(rng, 30)[["participant_id", "age"]]
    sites = [Site(f"rs{n}", rng.binomial(2, 0.5, 30), position=n) for n in range(4)]
    images = as_images(rng.normal(size=(30, 3, 2, 2)), table["participant_id"])
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)  # or the store would be as private
        file = write_genotypes(Path(name) / "genotypes.bed", list(images), sites)
        bnsp.screen(
            bnsp.ingest_images(images, table, Path(name) / "cohort"), file, out, overwrite=True
        )


def freeze(folder):
    rng = np.random.default_rng(0)
    table = participants(rng, 20)[["participant_id", "age", "site"]]
    subjects, again = table["participant_id"], {"overwrite": True}
    images = as_images(rng.normal(size=(20, 3, 2, 2)), subjects)
    cohort = bnsp.ingest_images(images, table, folder / "images.zarr", **again)
    bnsp.fit_voxelwise(cohort, "age", folder / "maps.zarr", adjust="site", **again)
    freeze_screen(folder / "screen.zarr")
    features = pd.DataFrame(rng.normal(size=(20, 3)), subjects, ["a", "b", "c"])
    bnsp.ingest_table(features, table, folder / "features.zarr", **again)
    halves = [{"left": each} for each in rng.normal(size=(20, 12))]
    mesh = PolyMesh(left=InMemoryMesh(*sulcus(4, 3)))
    options = {"subjects": list(subjects), "mesh": mesh}
    bnsp.ingest_surfaces(halves, table, folder / "surfaces.zarr", **options, **again)
    matrices = dict(zip(subjects, symmetric(rng.normal(size=(20, 6))), strict=True))
    cohort = bnsp.ingest_connectomes(matrices, table, folder / "connectomes.zarr", **again)
    warnings.simplefilter("ignore", bnsp.ConvergenceWarning)
    short = {"chains": 2, "warmup": 10, "draws": 10}
    bnsp.fit_network(cohort, "age", folder / "network.zarr", adjust="site", **short, **again)
    bnsp.validate(cohort, "age", folder / "validation.zarr", folds=4, methods="baseline", **again)
    cases = {"small": {"nodes": 4, "subjects": 20}}
    bnsp.study(cases, folder / "study.zarr", repeats=1, methods="bnsp", **short, **again)


if __name__ == "__main__":
    page = Path(__file__).parents[2] / "storage" / "README.md"
    page.write_text(page.read_text().partition(HEADING)[0] + variable_tables())
    if "--freeze" in sys.argv:
        freeze(page.with_name(f"v{FORMAT_VERSION}"))
