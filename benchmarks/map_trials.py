"""Data sets with known effects, in simulated and in real noise, and their way through a fit."""

import functools
import tempfile
from pathlib import Path
from typing import NamedTuple

import nibabel as nib
import numpy as np
import pandas as pd
from scipy import ndimage, stats

import bnsp_dask as bnsp
from benchmarks.real_data import folder_of
from bnsp_dask.datasets.images import genotypes, smooth_noise

GRID = np.moveaxis(np.indices((28, 28, 12)), 0, -1)
BALLS = [((7, 7, 6), 4), ((20, 9, 5), 4.5), ((13, 20, 6), 5)]
SIMULATED = [
    *("trial", "smoother", "thin-effects", "null", "blurred", "blurred-smoother", "strong"),
    *("large", "rare", "categorical", "skeleton", "heavy-tails", "linked", "twins", "confounder"),
    *("unequal-noise", "gaps", "correlated"),
]
# Each of two real terms has an effect at this many points, of this many sds at its peak.
REAL = {
    "emotion30-null": (0, 0),
    "emotion30-small": (150, 1.0),
    "emotion30-broad": (2000, 0.6),
    "emotion30-blurred": (400, 1.2),
    "tracts77-null": (0, 0),
    "tracts77-planted": (40, 0.45),
    "twins1135-null": (0, 0),
    "twins1135-planted": (10, 0.3),
}


class Trial(NamedTuple):
    """The first terms are real, one for each row of `effects`."""

    terms: list  # of (subject, column)
    kinds: list
    adjustment: np.ndarray
    values: np.ndarray
    effects: np.ndarray  # (real term, voxel): in the values' units, per sd of the term
    places: np.ndarray  # the voxels' indices, or the features' names
    affine: np.ndarray = np.eye(4)
    space: object = None  # meshes or a network, in place of those two


def make_trial(line, rng):
    return simulate(line, rng) if line in SIMULATED else in_real_noise(line, rng)


def blurred(effect, sd, peak):
    """Cut off at two sds, so that beyond that a finding is false."""
    smooth = ndimage.gaussian_filter(effect * 1.0, sd, truncate=2, mode="constant")
    return peak * smooth / smooth.max()


def planted(terms, effects, rng):
    signs = (rng.choice([-1, 1], x.shape[1]) if x.shape[1] > 1 else np.ones(1) for x in terms)
    drivers = [stats.zscore(term @ sign) for term, sign in zip(terms, signs, strict=True)]
    return np.transpose(drivers)[:, : len(effects)] @ effects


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
    if line == "correlated":
        terms[1] = 0.9 * stats.zscore(terms[0]) + 0.19**0.5 * stats.zscore(terms[1])
    smoothness = 2.0 if line.endswith("smoother") else 0.85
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
    effects = truth * (1.0 if line in ("strong", "correlated") else 0.45)
    if line.startswith("blurred"):
        effects = np.array([blurred(each, smoothness, 0.6) for each in effects])
    effects = effects[: 0 if line == "null" else 3, mask]
    values += planted(terms, effects, rng)
    if line == "gaps":
        values[smooth_noise(rng, mask, subjects, 2.0) > 1.9] = np.nan
    return Trial(terms, kinds, adjustment, values, effects, np.argwhere(mask))


@functools.cache
def read_real(name):
    folder = folder_of(name)
    if name == "emotion30":
        images = [nib.load(path) for path in sorted(folder.glob("*.nii.gz"))]
        values = np.array([image.get_fdata()[..., 0] for image in images])
        values[values == 0] = np.nan
        mask = np.zeros(values.shape[1:], bool)
        mask[11:36, 14:42, 8:24] = True  # the middle of the brain, about as large as the trial
        mask &= np.isfinite(values).mean(axis=0) >= 0.8
        return values[:, mask], np.argwhere(mask), images[0].affine
    file = "fa.tsv" if name == "tracts77" else "ses-01_cortex.tsv"
    table = pd.read_csv(folder / file, sep="\t", index_col=0)
    if name == "twins1135":  # one of each family, so that they are independent
        people = pd.read_csv(folder / "participants.tsv", sep="\t", index_col=0)
        table = table.dropna().join(people["family_id"], how="inner")
        table = table.drop_duplicates("family_id").drop(columns="family_id")[:150]
    return table.to_numpy(), table.columns.to_numpy(), None


def in_real_noise(line, rng):
    (values, places, affine), (size, peak) = read_real(line.partition("-")[0]), REAL[line]
    terms = [each[:, None] for each in genotypes(rng, len(values), 24).T if np.ptp(each)]
    effects = np.zeros((2 if size else 0, len(places)))
    for effect in effects:
        where = places if places.ndim == 2 else np.arange(len(places))[:, None]
        distances = np.linalg.norm(where - rng.choice(where), axis=1)
        effect[np.argsort(distances, kind="stable")[:size]] = peak
        if line.endswith("blurred"):
            dense = np.zeros(places.max(axis=0) + 1)
            dense[*places.T] = effect
            effect[:] = blurred(dense, 1.5, peak)[*places.T]
    effects *= np.nanstd(values, axis=0)
    values = values + planted(terms, effects, rng)
    return Trial(terms, ["common"] * len(terms), values[:, :0], values, effects, places, affine)


def fit(trial, *seeds, **options):
    """Ingest a trial and fit it, with default settings, once for each seed."""
    ids = [f"sub-{n:04}" for n in range(len(trial.values))]
    table = pd.DataFrame(trial.adjustment).add_prefix("fixed").assign(participant_id=ids)
    columns = {
        f"term{n:03}": x[:, 0]
        if x.shape[1] == 1
        else np.array([*"ABCD"])[(x @ (1, 2, 3)).astype(int)]
        for n, x in enumerate(trial.terms)
    }
    table = table.join(pd.DataFrame(columns))
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "cohort"
        if trial.space:
            cohort = trial.space.ingest(trial.values, ids, table, out)
        elif trial.places.ndim == 1:
            cohort = bnsp.ingest_table(pd.DataFrame(trial.values, ids, trial.places), table, out)
        else:
            volumes = np.zeros((len(ids) + 1, *trial.places.max(axis=0) + 1), "float32")
            volumes[:, *trial.places.T] = np.vstack([trial.values, np.ones(len(trial.places))])
            *images, mask = (nib.Nifti1Image(each, trial.affine) for each in volumes)
            cohort = bnsp.ingest_images(dict(zip(ids, images, strict=True)), table, out, mask=mask)
        options["adjust"] = "fixed*" if trial.adjustment.size else ()
        results = []
        for seed in seeds:
            maps = bnsp.fit_voxelwise(
                cohort, "term*", Path(folder) / str(seed), seed=seed, **options
            )
            results.append(_in_order(maps, trial))
        return results


def _in_order(maps, trial):
    """Read what the studies use, with the voxels in the trial's order."""
    names = ["pip", "qvalue", "effect_mean", "effect_lower", "effect_upper"]
    names += ["linked_set", "term_qvalue"]
    maps = maps[[name for name in names if name in maps]].load(scheduler="synchronous")
    if trial.space:
        return maps
    if trial.places.ndim == 1:
        return maps.isel(voxel=pd.Index(maps["feature"].values).get_indexer(trial.places))
    found = pd.MultiIndex.from_arrays([maps[axis].values for axis in "ijk"])
    return maps.isel(voxel=found.get_indexer(pd.MultiIndex.from_arrays(trial.places.T)))
