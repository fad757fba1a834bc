"""Does a linked set hold the true variant? The 607 real variants of 503 people around LCT.

    python -m benchmarks.linkage_study [--repeats 40]

One variant has an effect in a ball of smooth noise. The peer is susieR (Debian's r-cran-susier) at
the voxel with the largest correlation. This needs `formats`, in the folder that COHORTS names.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from scipy import stats

import bnsp_dask as bnsp
from benchmarks.real_data import folder_of
from benchmarks.voxelwise_study import LEVEL, quiet_cluster, summary
from bnsp_dask.datasets.images import smooth_noise
from bnsp_dask.execution.seeds import generator

MASK = np.ones((16, 16, 8), bool)
BALL = np.linalg.norm(np.argwhere(MASK) - (8, 8, 4), axis=1) <= 3.5
EFFECT = 0.2  # in sds, per sd


def susie_set(variants, values, true, folder):
    """Give its set with the true variant or, if none has that, its first."""
    peak = np.abs(stats.zscore(variants).T @ stats.zscore(values)).max(axis=0).argmax()
    np.savetxt(folder / "peak.txt", np.column_stack([values[:, peak], variants]), "%.6g")
    command = ["Rscript", Path(__file__).with_name("susie.R"), folder / "peak.txt"]
    sets = [[*map(int, line.split())] for line in subprocess.check_output(command).splitlines()]
    return next((each for each in sets if true in each), sets[0] if sets else [])


def repeat(number, folder):
    rng, files = generator(0, "linkage", number), folder_of("formats") / "genotypes"
    counts = pd.read_csv(files / "LCT.raw", sep=r"\s+", index_col="IID").iloc[:, 5:]
    variants, names = (
        counts.fillna(counts.mean()).to_numpy(),
        counts.columns.str.rsplit("_", n=1).str[0],
    )
    true = rng.integers(len(names))
    values = smooth_noise(rng, MASK, len(counts))
    values += EFFECT * np.outer(stats.zscore(variants[:, true]), BALL)
    volumes = (nib.Nifti1Image(each.reshape(MASK.shape), np.eye(4)) for each in values)
    cohort = bnsp.ingest_images(
        dict(zip(counts.index, volumes, strict=True)),
        pd.DataFrame({"participant_id": counts.index}),
        folder / "cohort",
        genotypes=files / "LCT.bed",
        variants="*",
    )
    maps = bnsp.fit_voxelwise(cohort, "*", folder / "maps", seed=number)
    terms = maps[["term_qvalue", "linked_set"]].to_dataframe().loc[names].reset_index(drop=True)
    passed = terms[terms["term_qvalue"] <= LEVEL]
    best = passed.index[passed["term_qvalue"] == passed["term_qvalue"].min()]
    found = {"bnsp": list(best), "susieR": susie_set(variants, values, true, folder)}
    row = {f"{name} holds it": float(true in each) for name, each in found.items()}
    row |= {f"{name} size": len(each) or np.nan for name, each in found.items()}
    significant = maps["significant"].sel(term=names[true]).values
    return row | {
        "no larger": float(0 < len(best) <= (len(found["susieR"]) or np.inf)),
        "power": significant[BALL].mean(),
        "any other term": float(len(passed) > len(best)),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=40)
    rows = []
    with quiet_cluster():
        for number in range(parser.parse_args().repeats):
            with tempfile.TemporaryDirectory() as folder:
                rows.append(repeat(number, Path(folder)))
    print(summary(rows))
