"""Do the maps keep their level in real study designs? Default settings, on fresh data.

    python -m benchmarks.design_study [LINE ...] [--repeats 40]

Every data set goes through the public functions. A line that ends in -table has the same values as
features with no neighbours. Those named after a cohort need it, in the folder that COHORTS names.
"""

import argparse
import tempfile
from pathlib import Path
from typing import NamedTuple

import nibabel as nib
import numpy as np
import pandas as pd
from scipy import stats

import bnsp_dask as bnsp
from benchmarks.real_data import folder_of
from benchmarks.voxelwise_study import quiet_cluster, summary
from bnsp_dask.datasets.images import smooth_noise
from bnsp_dask.execution.seeds import generator
from bnsp_dask.numerics.discoveries import benjamini_hochberg

LEVEL, NULLS = 0.1, 3  # null terms of each kind
MASK = np.ones((16, 16, 8), bool)
BALL = np.linalg.norm(np.argwhere(MASK) - (5, 5, 4), axis=1) <= 3.5
CORNER = np.argwhere(MASK)[:, 0] >= 12


class Trial(NamedTuple):
    table: pd.DataFrame  # a term's kind is its name, less its number
    values: np.ndarray
    terms: str
    truth: np.ndarray | None = None  # where the term `years` has an effect
    adjust: str = ""


def noise(rng, units):
    return smooth_noise(rng, MASK, units.max() + 1)[units]


def scans_of(rng, visits, family_of=None):
    """A table with null terms that vary between families, people and visits."""
    person = np.repeat(range(len(visits)), visits)
    visit = pd.Series(person).groupby(person).cumcount().to_numpy()
    table = pd.DataFrame(
        {"participant_id": person, "years": visit + rng.normal(0, 0.2, len(person))}
    )
    units = {"person": person}
    if family_of is not None:
        table["family_id"] = units["family"] = family_of[person]
    if max(visits) > 1:
        table["session_id"], units["visit"] = visit + 1, np.arange(len(person))
    for kind, unit in units.items():
        for number in range(NULLS):
            table[f"{kind}{number}"] = rng.normal(size=unit.max() + 1)[unit]
    return table, person, ",".join(f"{kind}?" for kind in units)


def twins(rng):
    table, person, terms = scans_of(rng, [1] * 80, np.arange(80) // 2)
    share = np.where(CORNER, 0.8, 0.4)
    values = share**0.5 * noise(rng, person // 2) + (1 - share) ** 0.5 * noise(rng, person)
    return Trial(table, values, terms)


def visits(rng, slope=0.0, counts=(1, 6)):
    """People differ in their slopes too, which the model's random intercepts leave out."""
    table, person, terms = scans_of(rng, rng.integers(*counts, 50))
    share = np.where(CORNER, 0.9, 0.6)
    values = share**0.5 * noise(rng, person) + (1 - share) ** 0.5 * noise(
        rng, np.arange(len(table))
    )
    values += table[["years"]].to_numpy() * (slope * BALL + 0.1 * noise(rng, person))
    return Trial(table, values, f"years,{terms}", BALL if slope else None)


def ageing(rng):
    """Years and age differ only between people, who differ far more in a part of the brain."""
    table, person, _ = scans_of(rng, [3] * 50)
    table["age"], share = (
        table["years"] + rng.normal(40, 3, 50)[person],
        np.where(CORNER, 0.98, 0.5),
    )
    values = share**0.5 * noise(rng, person) + (1 - share) ** 0.5 * noise(rng, np.arange(150))
    return Trial(table, values, "years", adjust="age")


def noisy_group(rng):
    table, person, terms = scans_of(rng, [1] * 58)
    table["noisy_group"], values = (person < 10) * 1, noise(rng, person)
    values[np.ix_(person < 10, CORNER)] *= 3
    return Trial(table, values, f"noisy_group,{terms}")


def noisy_site(rng):
    table, person, terms = scans_of(rng, [1] * 80)
    table["noisy_site"], values = np.repeat(list("ABCD"), [8, 12, 30, 30]), noise(rng, person)
    values[np.ix_(person < 8, CORNER)] *= 3
    return Trial(table, values, f"noisy_site,{terms}")


def interaction(rng):
    table, person, _ = scans_of(rng, [1] * 60)
    table["patient"] = person % 3 == 0
    effects = 1.5 * table[["patient"]].to_numpy() + 0.5 * table[["person0"]].to_numpy()
    return Trial(table, noise(rng, person) + effects * BALL, "patient:person?")


def tract_visits(rng, slope=0.0):
    """Real profiles, with a third of another's departure from the mean as each visit's noise."""
    profiles = pd.read_csv(folder_of("tracts77") / "fa.tsv", sep="\t", index_col=0).to_numpy()
    table, person, terms = scans_of(rng, rng.integers(1, 6, len(profiles)))
    departures = np.nan_to_num(profiles - np.nanmean(profiles, axis=0))
    mixing = rng.normal(size=(len(table), len(profiles))) / len(profiles) ** 0.5
    truth = np.arange(profiles.shape[1]) < 300
    change = slope * table[["years"]].to_numpy() * departures.std(axis=0) * truth
    values = profiles[person] + mixing @ departures / 3 + change
    return Trial(table, values, f"years,{terms}", truth if slope else None)


def real_twins(rng):
    folder = folder_of("twins1135")
    people = pd.read_csv(folder / "participants.tsv", sep="\t", index_col=0)
    parts = {n: pd.read_csv(folder / f"ses-0{n}_cortex.tsv", sep="\t", index_col=0) for n in (1, 2)}
    scans = pd.concat(parts, names=["session_id"]).query("participant_id in @people.index")
    table = scans.index.to_frame(False).join(people["family_id"], on="participant_id")
    family = pd.factorize(table["family_id"])[0]
    for number in range(2 * NULLS):
        table[f"family{number}"] = rng.normal(size=family.max() + 1)[family]
    return Trial(table, scans.to_numpy(), "family?")


SIMULATED = {
    "twins": twins,
    "visits": visits,
    "ageing": ageing,
    "noisy-group": noisy_group,
    "noisy-site": noisy_site,
    "interaction": interaction,
    "slope": lambda rng: visits(rng, 0.15),
    "slope-balanced": lambda rng: visits(rng, 0.15, (4, 5)),
}
LINES = {
    **SIMULATED,
    **{f"{name}-table": line for name, line in SIMULATED.items()},
    "tracts77-visits": tract_visits,
    "tracts77-slope": lambda rng: tract_visits(rng, 0.07),
    "twins1135": real_twins,
}


def fit(trial, as_images, folder, seed):
    table = trial.table
    labels = table["participant_id"].astype(str)
    if "session_id" in table:
        labels += "_ses-" + table["session_id"].astype(str)
    if as_images:
        volumes = trial.values.reshape(-1, *MASK.shape).astype("float32")
        images = {x: nib.Nifti1Image(y, np.eye(4)) for x, y in zip(labels, volumes, strict=True)}
        cohort = bnsp.ingest_images(images, table, folder / "cohort")
    else:
        # Names that end in numbers would be points along a tract.
        features = pd.DataFrame(trial.values, labels.to_numpy()).add_prefix("f").add_suffix("x")
        cohort = bnsp.ingest_table(features, table, folder / "cohort")
    maps = bnsp.fit_voxelwise(cohort, trial.terms, folder / "maps", adjust=trial.adjust, seed=seed)
    return maps["significant"].to_pandas()


def slopes_t_test(trial):
    """Each person's own slope, a t-test of their mean, and Benjamini-Hochberg."""
    slopes = []
    for rows in trial.table.groupby("participant_id").indices.values():
        if len(rows) > 1:
            years = trial.table["years"].to_numpy()[rows]
            slopes.append((years - years.mean()) @ trial.values[rows] / (years.var() * len(rows)))
    return benjamini_hochberg(stats.ttest_1samp(slopes, 0, nan_policy="omit").pvalue) <= LEVEL


def repeat(line, number):
    trial = LINES[line](generator(0, line.removesuffix("-table"), number))
    with tempfile.TemporaryDirectory() as folder:
        maps = fit(trial, line in SIMULATED, Path(folder), number)
    if line.startswith("interaction"):
        real, maps = maps.loc["patient"].to_numpy(), maps.filter(like=":", axis=0)
        return {"any: interaction": maps.any(axis=1).mean(), "power: patient": real[BALL].mean()}
    if trial.truth is None:
        return maps.any(axis=1).groupby(lambda term: f"any: {term.rstrip('0123456789')}").mean()
    found = {"bnsp": maps.loc["years"].to_numpy(), "t-test": slopes_t_test(trial)}
    power = {f"power: {name}": each[trial.truth].mean() for name, each in found.items()}
    return power | {
        f"false share: {name}": each[~trial.truth].sum() / max(each.sum(), 1)
        for name, each in found.items()
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lines", nargs="*", default=list(LINES), help=", ".join(LINES))
    parser.add_argument("--repeats", type=int, default=40)
    options = parser.parse_args()
    with quiet_cluster():
        for line in options.lines:
            rows = [dict(repeat(line, number)) for number in range(options.repeats)]
            print(f"{line}: {summary(rows)}", flush=True)
