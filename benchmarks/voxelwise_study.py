"""Do the maps keep their level, and what do they find? Default settings, on fresh data.

    python -m benchmarks.voxelwise_study [LINE ...] [--repeats 40]

Every data set goes through the public functions, and its real terms through both peers. The lines
named after a cohort need it, in the folder that COHORTS names.
"""

import argparse
import contextlib
import logging
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import bnsp_dask as bnsp
from benchmarks import space_trials
from benchmarks.map_peers import familywise_tfce, least_squares
from benchmarks.map_trials import REAL, SIMULATED, fit, make_trial
from benchmarks.real_data import folder_of
from bnsp_dask.execution.blas import single_threaded_blas
from bnsp_dask.execution.cluster import connect
from bnsp_dask.execution.seeds import generator

LEVEL, STRICTER = 0.1, 0.05


def scores(name, qvalues, effect):
    """Power is where the effect is at least half its peak, and a false finding is where it is 0."""
    found, sure = qvalues <= LEVEL, qvalues <= STRICTER
    return {
        f"{name} power": found[effect >= effect.max() / 2].mean(),
        f"{name} false": found[effect == 0].sum() / max(found.sum(), 1),
        f"{name} false at 0.05": sure[effect == 0].sum() / max(sure.sum(), 1),
    }


def effect_scores(maps, trial, term):
    truth, name = trial.effects[term] / trial.terms[term].std(), maps["term"].values[term]
    mean, lower, upper = (
        maps[f"effect_{each}"].sel(coefficient=name).values for each in ("mean", "lower", "upper")
    )
    found = (maps["qvalue"].values[term] <= LEVEL) & (truth > 0)
    covered = ((lower <= truth) & (truth <= upper))[found]
    return {
        "effect over truth": np.nanmean(mean[truth > 0]) / truth[truth > 0].mean(),
        "coverage": covered.mean() if found.any() else np.nan,
    }


def repeat(line, number):
    """Give a data set's scores, and its voxels' count, pip and truth in bins of pip."""
    rng, rows = generator(0, line, number), []
    trial = space_trials.LINES.get(line, make_trial)(line, rng)
    (maps,), real = fit(trial, number), len(trial.effects)
    qvalues, sets = maps["qvalue"].values, maps["linked_set"].values
    for term, effect in enumerate(trial.effects / np.nanstd(trial.values, axis=0).clip(1e-9)):
        row = scores("bnsp", qvalues[term], effect)
        row["term passes"] = float(maps["term_qvalue"][term] <= LEVEL)
        row |= scores("BH", least_squares(trial, term), effect)
        row |= scores("TFCE", familywise_tfce(trial, term, rng), effect)
        if line in space_trials.ON_MESHES:  # the power of the extent that is usual on surfaces
            row |= scores("TFCE, E = 1", familywise_tfce(trial, term, rng, 1.0), effect)
        if line.endswith("sulcus"):
            across, found = trial.space.across(effect > 0), qvalues[term] <= LEVEL
            row["found per 1,000 on the other bank"] = 1000 * found[across].mean()
            row["and of all null vertices"] = 1000 * found[effect == 0].mean()
        is_signed = trial.terms[term].shape[1] == 1 and not line.endswith("mixed")
        rows.append(row | (effect_scores(maps, trial, term) if is_signed else {}))
    # A null term that shares a real one's set is no false finding: the claim is of the set.
    false = (qvalues <= LEVEL).any(axis=1) & ~np.isin(sets, [x for x in sets[:real] if x])
    rows += [
        {f"null terms, {kind}": x * 1.0}
        for kind, x in zip(trial.kinds[real:], false[real:], strict=True)
    ]
    if not real:
        alone = [np.nanmin(least_squares(trial, term)) <= LEVEL for term in range(len(trial.terms))]
        rows.append({"studies with any": false.any() * 1.0, "the same, BH": any(alone) * 1.0})
    truth, pip = np.zeros(qvalues.shape), np.nan_to_num(maps["pip"].values).ravel()
    truth[:real] = trial.effects > 0
    bins = np.minimum(pip * 5, 4).astype(int)
    return pd.DataFrame(rows).mean(), [np.bincount(bins, x, 5) for x in (None, pip, truth.ravel())]


def summary(rows):
    """Write each column's mean and standard error."""
    return "; ".join(
        f"{name} {x.mean():.3f} ({x.sem():.3f})" for name, x in pd.DataFrame(rows).items()
    )


def seeds():
    """Count emotion30's significant voxels under five seeds, for its mean and its covariates."""
    with tempfile.TemporaryDirectory() as name:
        data, folder, counts = folder_of("emotion30"), Path(name), {}
        cohort = bnsp.ingest_images(data / "*.nii.gz", data / "participants.tsv", folder / "cohort")
        for seed in range(5):
            maps = bnsp.fit_voxelwise(cohort, "intercept,*", folder / str(seed), seed=seed)
            counts[seed] = maps["significant"].sum("voxel").to_series()
    return pd.DataFrame(counts)


@contextlib.contextmanager
def quiet_cluster():
    """One worker: the fits are small, so run several lines side by side."""
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore", bnsp.StatisticalWarning)
    with single_threaded_blas(), connect(1) as client, client.as_current():
        yield


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    lines = [*SIMULATED, *REAL, *space_trials.LINES, "seeds", "cocaine"]
    parser.add_argument("lines", nargs="*", default=lines, help=", ".join(lines))
    parser.add_argument("--repeats", type=int, default=40)
    options = parser.parse_args()
    with quiet_cluster():
        for line in options.lines:
            if line == "seeds":
                print(seeds(), flush=True)
                continue
            if line == "cocaine":
                with tempfile.TemporaryDirectory() as folder:
                    print(space_trials.cocaine(Path(folder)), flush=True)
                continue
            rows, binned = zip(*(repeat(line, n) for n in range(options.repeats)), strict=True)
            count, *sums = np.sum(binned, axis=0)
            pip, truth = np.round(sums / np.maximum(count, 1), 2)
            print(f"{line}: {summary(rows)}; mean pip {pip}; true share {truth}", flush=True)
