"""Network regression on real cohorts, through the public functions, with default settings.

    python -m benchmarks.network_cohorts [LINE ...]

It needs the data sets of docs/data.md, in the folder that COHORTS names.
"""

import argparse
import logging
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import bnsp_dask as bnsp
from benchmarks.connectome_data import Connectomes, real
from benchmarks.real_data import folder_of
from bnsp_dask.execution.seeds import generator

NULL_TRAITS = {
    "normal": lambda rng, size: rng.normal(size=size),
    "log-normal": lambda rng, size: rng.lognormal(size=size),
    "counts": lambda rng, size: rng.negative_binomial(1, 0.4, size),
    "outlier": lambda rng, size: rng.permutation(np.append(rng.normal(size=size - 1), 10)),
}
# The cohort, the trait, and the adjustment.
TRAITS = [
    ("hcp212", "VSPLOT", ""),
    ("frontal48", "Group", ""),
    ("frontal48", "Group", "Sex,Age"),
    *(
        (f"pain119-{kind}", trait, "site")
        for kind in ("tangent", "correlation")
        for trait in ("log_motion", "age", "pain")
    ),
]


def nulls(name, folder, subjects=None, regions=None):
    """Count, among 40 traits of each kind that are unrelated to the brain, each finding."""
    cohort, rows = real(name), {}
    if subjects:
        within = np.triu_indices(68, 1)[1] < regions
        cohort = Connectomes(cohort.weights[:subjects, within], cohort.table[:subjects])
    for kind, draw in NULL_TRAITS.items():
        traits = {f"null{n}": draw(generator(0, kind, n), len(cohort.table)) for n in range(40)}
        store = cohort._replace(table=cohort.table.assign(**traits)).ingest(folder / "cohort.zarr")
        with tempfile.TemporaryDirectory() as out:
            adjust = "site" if "site" in cohort.table else ()
            fits = bnsp.fit_network(store, "null*", out, adjust=adjust)
            rows[kind] = pd.DataFrame(map(_findings, fits.values())).sum()
    return pd.DataFrame(rows).T


def _findings(fit):
    def any_within(name):
        return name in fit and (fit[name].values <= 0.05).any()

    return {
        "converged": fit.attrs["converged"],
        "region or edge": fit.node_selected.values.any() or fit.edge_selected.values.any(),
        "association": fit.attrs["association_p"] <= 0.05,
        "pattern": any_within("edge_pattern_qvalue"),
        "systems": any_within("system_pattern_qvalue") or any_within("system_effect_qvalue"),
    }


def microbiome(folder):
    """Five seeds."""
    truth = pd.read_csv(folder_of("microbiome100") / "truth.tsv", sep="\t").query("effect != 0")
    true = np.isin([f"taxon{n:02}" for n in range(1, 31)], truth[["node_a", "node_b"]])
    cohort, rows = real("microbiome100").ingest(folder / "cohort.zarr"), []
    for seed in range(5):
        fit = bnsp.fit_network(cohort, "y", folder / "fit.zarr", seed=seed, overwrite=True)
        found = fit.node_selected.values
        described = {name: fit.attrs[name] for name in ("converged", "sweeps")}
        rows.append(described | {"true": found[true].sum(), "false": found[~true].sum()})
    return pd.DataFrame(rows)


def prediction(folder):
    """Three repeats of ten folds, the same for all methods."""
    rows = {}
    for name, trait, adjust in TRAITS:
        cohort = real(name).ingest(folder / "cohort.zarr")
        options = {"adjust": adjust, "repeats": 3, "methods": "bnsp,ridge,cpm,baseline"}
        result = bnsp.validate(cohort, trait, folder / "cv.zarr", overwrite=True, **options)
        for metric in ("r2",) if "r2" in result.metric else ("auc", "log_loss"):
            one = result.sel(metric=metric)
            gain = {x: one[x].values[1] for x in ("gain", "gain_lower", "gain_upper")}
            failed = {"not converged": result.unconverged_folds.values[0]}
            rows[name, trait, adjust, metric] = one.score.to_series().to_dict() | gain | failed
    return pd.DataFrame(rows).T


LINES = {
    "nulls-small": partial(nulls, "hcp212", subjects=100, regions=34),
    "nulls-hcp212": partial(nulls, "hcp212"),
    "nulls-pain119": partial(nulls, "pain119-tangent"),
    "microbiome": microbiome,
    "prediction": prediction,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lines", nargs="*", default=LINES, help=", ".join(LINES))
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore", bnsp.StatisticalWarning)
    for line in parser.parse_args().lines:
        with tempfile.TemporaryDirectory() as scratch:
            table = LINES[line](Path(scratch))
        print(f"\n{line}\n{table.to_string(float_format='{:.3f}'.format)}", flush=True)
