"""Are a screen's p-values uniform for null variants? Default settings, 200,000 variants a line.

    python -m benchmarks.screen_study [LINE ...] [--variants 200000]

Frequencies are log-uniform from 0.01 to 0.5. The lines named after a cohort need COHORTS.
"""

import argparse
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd

import bnsp_dask as bnsp
from benchmarks.cohorts import write_bed
from benchmarks.connectome_data import real
from benchmarks.real_data import folder_of
from benchmarks.voxelwise_study import quiet_cluster
from bnsp_dask.datasets.images import smooth_noise
from bnsp_dask.execution.seeds import generator

LEVELS = (0.5, 0.05, 1e-2, 1e-3, 1e-4)


def _as_table(values, out, **columns):
    ids = [f"sub-{n:04}" for n in range(len(values))]
    table = pd.DataFrame({"participant_id": ids, "number": range(len(ids)), **columns})
    return bnsp.ingest_table(pd.DataFrame(values, ids).add_prefix("v"), table, out)


def smooth(rng, out):
    """1,000 subjects, and 8,000 voxels of Gaussian noise smoothed with an sd of 1.5."""
    return _as_table(smooth_noise(rng, np.ones((20, 20, 20), bool), 1000, 1.5), out), ()


def skewed(rng, out):
    """The same made log-normal, in 500 subjects whose noise differs up to twofold."""
    noise = smooth_noise(rng, np.ones((20, 20, 20), bool), 500, 1.5)
    return _as_table(np.exp(noise * rng.uniform(0.5, 1, (500, 1))), out), ()


def thalamus138(rng, out):
    data = folder_of("thalamus138")
    table, ids = data / "participants.tsv", data / "subjects.txt"
    return bnsp.ingest_surfaces(data / "*.mgz", table, out, subjects=ids), "age,sex"


def emotion30(rng, out):
    data = folder_of("emotion30")
    affine = (first := nib.load(next(data.glob("*.nii.gz")))).affine
    mask = np.zeros(first.shape[:3], "u1")
    mask[11:36, 14:42, 8:24] = 1
    mask = nib.Nifti1Image(mask, affine)
    return bnsp.ingest_images(data / "*.nii.gz", data / "participants.tsv", out, mask=mask), ()


def hcp212(rng, out):
    """Binary edges, many of which few subjects have."""
    real("hcp212").ingest(out)
    return bnsp.open_store(out), ()


def twins1135(rng, out):
    """Both sessions. Half of the families' first two members get the same genotypes."""
    data = folder_of("twins1135")
    files = sorted(data.glob("ses-*_cortex.tsv"))
    return bnsp.ingest_table(files, data / "participants.tsv", out), "sex"


LINES = {x.__name__: x for x in (smooth, skewed, thalamus138, emotion30, hcp212, twins1135)}


def null_counts(rng, family, variants):
    """Give counts on (person, variant). A family's members are children of the same parents."""
    frequency = np.exp(rng.uniform(np.log(0.01), np.log(0.5), variants)).astype("f4")
    counts = np.zeros((len(family), variants), "i1")
    for number in np.unique(family):
        members = np.flatnonzero(family == number)
        parents = rng.random((2, 2, variants), "f4") < frequency
        for member in members:
            counts[member] = np.where(rng.random((2, variants), "f4") < 0.5, *parents).sum(axis=0)
        if len(members) > 1 and rng.random() < 0.5:
            counts[members[1]] = counts[members[0]]
    return counts


def study(line, variants, folder):
    rng = generator(0, line)
    cohort, adjust = LINES[line](rng, folder / "cohort")
    table = bnsp.open_store(folder / "cohort", "participants").to_dataframe()
    table = table.set_axis(cohort["participant_id"].values)
    table = table[~table.index.duplicated()]
    family = pd.factorize(table.get("family_id", table.index))[0]
    file = write_bed(folder / "null.bed", table.index, null_counts(rng, family, variants))
    found = bnsp.screen(cohort, file, folder / "screen", adjust=adjust).load()
    chance, rare = found["variant_p"].values, np.abs(found["frequency"].values - 0.5) > 0.45
    rows = {}
    for name, among in (("all", chance >= 0), ("under 0.05", rare & (chance >= 0))):
        if among.any():
            over = {level: np.mean(chance[among] <= level) / level for level in LEVELS}
            rows[line, name] = {"variants": among.sum(), **over, "least": chance[among].min()}
    return pd.DataFrame(rows).T.assign(inflation=found.inflation, tests=found.effective_tests)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lines", nargs="*", default=LINES, help=", ".join(LINES))
    parser.add_argument("--variants", type=int, default=200_000)
    options = parser.parse_args()
    print("The share of p-values within each level, over that level")
    with quiet_cluster():
        for line in options.lines:
            with tempfile.TemporaryDirectory() as name:
                table = study(line, options.variants, Path(name))
            print(table.to_string(float_format="{:.3g}".format), flush=True)
