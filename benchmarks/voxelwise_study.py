"""Does each term's map keep its false discovery rate? Default settings, on fresh data.

    python -m benchmarks.voxelwise_study [LINE ...] [--repeats 40]

The lines on real noise need emotion30 and tracts77, in the folder that COHORTS names.
"""

import argparse
import functools
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import nibabel as nib
import numpy as np
import pandas as pd
from dask.system import CPU_COUNT
from scipy import sparse, stats

from benchmarks.real_data import folder_of
from bnsp_dask.datasets.images import genotypes, smooth_noise
from bnsp_dask.execution.blas import single_threaded_blas
from bnsp_dask.execution.seeds import generator
from bnsp_dask.numerics.discoveries import bayesian_qvalues, benjamini_hochberg
from bnsp_dask.spaces.volume import Volume
from bnsp_dask.voxelwise import learning
from bnsp_dask.voxelwise.averaging import Averaging, average_models
from bnsp_dask.voxelwise.pooling import permutation_count, pool_evidence
from bnsp_dask.voxelwise.screening import screen_terms
from bnsp_dask.voxelwise.sums import make_regressors, sum_over_subjects
from bnsp_dask.voxelwise.tasks import LIKELY

LEVEL = 0.1
GRID = np.moveaxis(np.indices((28, 28, 12)), 0, -1)
BALLS = [((7, 7, 6), 4), ((20, 9, 5), 4.5), ((13, 20, 6), 5)]
LINES = [
    *("trial", "strong", "large", "rare", "categorical", "skeleton", "thin-effects", "smoother"),
    *(
        "heavy-tails",
        "linked",
        "twins",
        "confounder",
        "unequal-noise",
        "gaps",
        "emotion30",
        "tracts77",
    ),
]


class Trial(NamedTuple):
    """The first terms are real, one for each row of `truth`."""

    terms: list  # of (subject, column)
    kinds: list
    adjustment: np.ndarray
    values: np.ndarray
    truth: np.ndarray  # (real term, voxel)
    index: np.ndarray | None
    affine: np.ndarray = np.eye(4)


def simulate(line, rng):
    """The trial of docs/validation.md, with the one change that the line names."""
    subjects, mask = 1000 if line == "large" else 58, np.ones(GRID.shape[:3], bool)
    i, j, k = np.moveaxis(GRID, -1, 0)
    if line == "skeleton":
        mask = (k == 6) | (i == j) | ((i % 6 == 1) & (j % 6 == 3))
    truth = np.array([np.linalg.norm(GRID - centre, axis=-1) <= size for centre, size in BALLS])
    if line == "thin-effects":
        truth = np.array([(k == 3) & (i < 14), (i == 20) & (j > 5), (j == 4) & (k // 2 == 4)])
    terms = [np.ascontiguousarray(column[:, None]) for column in genotypes(rng, subjects, 24).T]
    kinds, adjustment = ["common"] * 24, np.zeros((subjects, 0))
    for term in range(1, 24, 2):
        if line == "rare":
            terms[term], kinds[term] = (
                (rng.permutation(subjects) < 2)[:, None] * 1.0,
                "two carriers",
            )
        if line == "categorical":
            terms[term], kinds[term] = np.eye(4)[rng.permutation(subjects) % 4, 1:], "four levels"
    if line in ("linked", "twins"):
        for term in range(3):
            terms[3 + term], kinds[3 + term] = terms[term].copy(), "linked"
            changed = rng.choice(subjects, 8 if line == "linked" else 1, replace=False)
            terms[3 + term][changed] = (terms[term][changed] == 1) * rng.choice(
                [0, 2], (len(changed), 1)
            ) + (terms[term][changed] != 1)
    smoothness = 2.0 if line == "smoother" else 0.85
    values = smooth_noise(
        rng, mask, subjects, smoothness, 4 if line in ("heavy-tails", "rare") else np.inf
    )
    if line == "unequal-noise":
        patients = np.arange(subjects) < 12
        terms[-1], kinds[-1] = patients[:, None] * 1.0, "noisier group"
        values[patients] *= 2
    if line == "confounder":
        adjustment = rng.standard_normal((subjects, 1))
        terms = [term + 0.5 * adjustment for term in terms]
        values += adjustment * (3 + smooth_noise(rng, mask, 1, 2.0))
    for term, where in enumerate(truth):
        driver = stats.zscore(terms[term] @ rng.choice([-1, 1], terms[term].shape[1]))
        values += (1.0 if line == "strong" else 0.45) * np.outer(driver, where[mask])
    if line == "gaps":
        values[smooth_noise(rng, mask, subjects, 2.0) > 1.9] = np.nan
    return Trial(terms, kinds, adjustment, values, truth[:, mask], np.argwhere(mask))


def smoother(trial, sd=None):
    grid = {"shape": None, "affine": trial.affine, "space_code": 2}
    space = Volume(dict(zip("ijk", trial.index.T, strict=True)), {"grid": grid})
    return space.smoother(np.ones(space.size, bool), sd or space.spacing)


@functools.cache
def read_real(line):
    if line == "tracts77":
        return pd.read_csv(folder_of(line) / "fa.tsv", sep="\t", index_col=0).to_numpy(), None, None
    images = [nib.load(path) for path in sorted((folder_of(line)).glob("*.nii.gz"))]
    values = np.array([image.get_fdata()[..., 0] for image in images])
    values[values == 0] = np.nan
    mask = np.isfinite(values).mean(axis=0) >= 0.8
    return values[:, mask], np.argwhere(mask), images[0].affine


def real_noise(line, rng):
    values, index, affine = read_real(line)
    terms = [each[:, None] for each in genotypes(rng, len(values), 12).T if np.ptp(each)]
    return Trial(
        terms, ["common"] * len(terms), values[:, :0], values, values[:0] > 0, index, affine
    )


def design_of(trial):
    return make_regressors(
        np.hstack(trial.terms), [each.shape[1] for each in trial.terms], trial.adjustment
    )


def pooled(trial, rng):
    regressors, weights = (
        design_of(trial),
        smoother(trial),
    )
    screened, count = (
        screen_terms(regressors, lambda: [trial.values], weights, rng),
        permutation_count(LEVEL),
    )
    return [
        pool_evidence(regressors, screened, term, lambda: [trial.values], weights, count, rng)[0]
        for term in range(len(trial.terms))
    ]


def bayesian(trial, rng, paper=False):
    regressors, terms = design_of(trial), len(trial.terms)
    sums = sum_over_subjects(regressors, trial.values)
    averaging = Averaging(
        learning.first_guess(terms), least_subjects=int(np.ceil(0.8 * len(trial.values)))
    )
    if paper:
        averaging = Averaging(np.full(terms, 0.5), least_g=terms**2)
    for _ in range(0 if paper else learning.ROUNDS):
        sample = sums.of_voxels(rng.permutation(len(sums.squares))[: learning.SAMPLE_VOXELS])
        pip = average_models(regressors, sample, averaging, rng)["pip"]
        averaging = averaging._replace(
            inclusion=learning.improve(averaging.inclusion, pip, regressors.links)
        )
    return [
        bayesian_qvalues(1 - pip) for pip in average_models(regressors, sums, averaging, rng)["pip"]
    ]


def unpooled(trial, rng):
    regressors, alone = design_of(trial), sparse.eye_array(trial.values.shape[1], format="csr")
    screened = screen_terms(regressors, lambda: [trial.values], alone, rng)
    count = permutation_count(LEVEL, pooled=False)
    return [
        pool_evidence(regressors, screened, term, lambda: [trial.values], alone, count, rng)[0]
        if np.nanmin(bayes) < 1 - LIKELY
        else np.ones(len(bayes))
        for term, bayes in enumerate(bayesian(trial, rng))
    ]


def least_squares(trial, rng, smooth=False):
    values = (smoother(trial, 1.0) @ trial.values.T).T if smooth else trial.values
    regressors = np.column_stack([*trial.terms, np.ones(len(values))])
    estimates, squares, *_ = np.linalg.lstsq(regressors, values.astype(float))
    dof = len(regressors) - regressors.shape[1]
    errors = np.sqrt(np.outer(np.diag(np.linalg.inv(regressors.T @ regressors)), squares / dof))
    return list(map(benjamini_hochberg, 2 * stats.t.sf(np.abs(estimates / errors), dof)[:-1]))


def rules_of(line):
    if line == "tracts77":
        return {"default": unpooled}
    if line != "trial":
        return {"default": pooled}
    return {
        "default": pooled,
        "least squares": least_squares,
        "least squares, smoothed": functools.partial(least_squares, smooth=True),
        "paper": functools.partial(bayesian, paper=True),
    }


def repeat(line, number):
    rng, rows = generator(0, line, number), []
    trial = real_noise(line, rng) if line in LINES[-2:] else simulate(line, rng)
    for rule, qvalues in rules_of(line).items():
        for term, (kind, each) in enumerate(zip(trial.kinds, qvalues(trial, rng), strict=True)):
            found, row = each <= LEVEL, {"rule": rule, "kind": kind, "repeat": number}
            if term < len(trial.truth):
                row["false share"] = found[~trial.truth[term]].sum() / max(found.sum(), 1)
                row["power"] = found[trial.truth[term]].mean()
            else:
                row["null terms with any"] = float(found.any())
            rows.append(row)
    return rows


def run(line, repeats):
    with single_threaded_blas(), ThreadPoolExecutor(CPU_COUNT) as pool:
        parts = pool.map(functools.partial(repeat, line), range(repeats))
        rows = pd.DataFrame([row for part in parts for row in part])
    by_repeat = rows.groupby(["rule", "kind", "repeat"]).mean()
    return by_repeat.groupby(["rule", "kind"]).agg(["mean", "sem"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lines", nargs="*", default=LINES, help=", ".join(LINES))
    parser.add_argument("--repeats", type=int, default=40)
    options = parser.parse_args()
    for line in options.lines:
        table = run(line, options.repeats)
        print(f"\n{line}\n{table.to_string(float_format='{:.3f}'.format, na_rep='')}", flush=True)
