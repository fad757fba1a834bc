"""python -m benchmarks.bad_scans: the figures of docs/quality.md. Needs COHORTS."""

import logging
import tempfile
import warnings
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from distributed import Client

import bnsp_dask as bnsp
from benchmarks.real_data import folder_of

REPEATS = 40
REAL = {
    "emotion30": (bnsp.ingest_images, "sub-*.nii.gz"),
    "frontal48": (bnsp.ingest_connectomes, "sub-*.csv"),
    "hcp212": (bnsp.ingest_connectomes, "connectomes.npz"),
    "mice32": (bnsp.ingest_connectomes, "connectomes.npz"),
    "microbiome100": (bnsp.ingest_connectomes, "connectomes.npz"),
    "tracts77": (bnsp.ingest_table, "fa.tsv"),
    "twins1135": (bnsp.ingest_table, "ses-01_cortex.tsv"),
}


def read(name, file):
    return pd.read_csv(folder_of(name) / file, sep="\t", index_col="participant_id")


def real_cohorts(scratch):
    rows = {}
    for name, (ingest, files) in REAL.items():
        folder = folder_of(name)
        cohort = ingest(folder / files, folder / "participants.tsv", scratch / name)
        rows[name] = bnsp.info(cohort)["Scans"]
    return pd.Series(rows)


def outcome(scratch, ingest, data, table, terms):
    """The significant voxels and the effects, and who is named, or else the refusal."""
    cohort = ingest(data, table, scratch / "cohort", overwrite=True)
    try:
        maps = bnsp.fit_voxelwise(cohort, terms, scratch / "maps", overwrite=True)
    except bnsp.BnspError as error:
        return None, " ".join(str(error).split())
    reasons = bnsp.open_store(scratch / "maps", "participants").left_out.to_series()
    return maps[["significant", "effect_mean", "pip"]].load(), reasons[reasons != ""].to_dict()


def one_bad_subject(scratch, rng):
    """Spoil one subject of a real cohort, and compare with the fit that lacks them."""
    emotion, tracts = read("emotion30", "participants.tsv"), read("tracts77", "participants.tsv")
    images = {w: nib.load(folder_of("emotion30") / f"{w}_contrast.nii.gz") for w in emotion.index}
    scaled = nib.Nifti1Image(images["sub-07"].get_fdata() * 255, images["sub-07"].affine)
    fa, who = read("tracts77", "fa.tsv"), tracts.index[7]
    tracts = tracts.assign(null1=rng.normal(size=77), null2=rng.binomial(2, 0.3, 77))
    coded_row, coded_age = fa.copy(), tracts.copy()
    coded_row.loc[who], coded_age.loc[who, "Age"] = -999, -999
    others = {each: image for each, image in images.items() if each != "sub-07"}
    of_tracts = bnsp.ingest_table, "Age,null1,null2", fa.drop(who)
    rows = {}
    for name, data, table, (ingest, terms, clean) in (
        (
            "a scan times 255",
            images | {"sub-07": scaled},
            emotion,
            (bnsp.ingest_images, "*", others),
        ),
        ("a row of -999", coded_row, tracts, of_tracts),
        ("an age of -999", fa, coded_age, of_tracts),
    ):
        found, told = outcome(scratch, ingest, data, table, terms)
        equal = found is not None and found.equals(outcome(scratch, ingest, clean, table, terms)[0])
        rows[name] = {"equal to the fit without": equal, "told": told}
    return pd.DataFrame(rows).T


def weighing(scratch, rng):
    """Plant an effect of a random term in real values, beside five null terms.

    In the second of each pair, three scans get noise of twice the features' own sd as well.
    """
    rows = []
    twins = read("twins1135", "ses-01_cortex.tsv").dropna()
    for name, real in (("tracts77", read("tracts77", "fa.tsv")), ("twins1135", twins)):
        for noisy in (0, 3):
            for _ in range(REPEATS):
                values = real.sample(77, random_state=rng)
                sd, planted = values.std().to_numpy(), np.arange(real.shape[1]) % 5 == 0
                table = pd.DataFrame(rng.normal(size=(77, 6)), values.index).add_prefix("t")
                values += np.outer(table["t0"], 0.4 * sd * planted)
                values.iloc[:noisy] += 2 * sd * rng.normal(size=(noisy, len(sd)))
                cohort = bnsp.ingest_table(values, table, scratch / "cohort", overwrite=True)
                for weigh in (False, True):
                    options = {"weigh_scans": weigh, "overwrite": True}
                    maps = bnsp.fit_voxelwise(cohort, "t*", scratch / "maps", **options)
                    real_term, *nulls = maps["significant"].values
                    rows.append(
                        {
                            "line": (name, noisy, weigh),
                            "weighing less": maps.attrs["scans_weighing_less"],
                            "power": real_term[planted].mean(),
                            "false share": real_term[~planted].sum() / max(real_term.sum(), 1),
                            "null terms": np.any(nulls, axis=1).mean(),
                        }
                    )
    return pd.DataFrame(rows).groupby("line").agg(["mean", "sem"]).round(3)


if __name__ == "__main__":
    warnings.simplefilter("ignore", bnsp.StatisticalWarning)
    logging.disable(logging.WARNING)
    pd.set_option("display.max_colwidth", None)
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with (
        tempfile.TemporaryDirectory() as name,
        Client(processes=False, **local) as client,
        client.as_current(),
    ):
        scratch, rng = Path(name), np.random.default_rng(0)
        print(real_cohorts(scratch).to_string(), flush=True)
        print(one_bad_subject(scratch, rng).to_string(), flush=True)
        print(weighing(scratch, rng).to_string())
