"""Random intercepts, against dense matrices and against lme4."""

import io
import subprocess

import numpy as np
import pandas as pd
import pytest

import bnsp_dask as bnsp
from bnsp_dask.design.dependence import Nesting
from bnsp_dask.voxelwise.averaging import Averaging, average_models
from bnsp_dask.voxelwise.shares import Shares
from bnsp_dask.voxelwise.sums import make_regressors, sum_over_subjects
from tests.cohorts import FORCED, visits_and_families

pytestmark = pytest.mark.filterwarnings("ignore:The Bayesian rule holds")


def random_nesting(rng, families):
    family_of = np.repeat(range(families), rng.integers(1, 4, families))
    person = rng.permutation(np.repeat(range(len(family_of)), rng.integers(1, 4, len(family_of))))
    return Nesting(person, family_of[person])


def dense(nesting, noise, ratios):
    family, person = (each[:, None] == each for each in (nesting.family, nesting.person))
    return ratios[0] * family + ratios[1] * person + np.diag(noise**2)


@pytest.mark.parametrize("seed", range(3))
def test_whitening_inverts_the_covariance(seed):
    rng = np.random.default_rng(seed)
    nesting, ratios = random_nesting(rng, 8), rng.exponential(2, 2)
    noise = rng.uniform(1, 3, len(nesting.person))
    whitener = nesting.whiten(np.diag(1 / noise), 1 / noise, ratios)
    np.testing.assert_allclose(
        whitener @ dense(nesting, noise, ratios) @ whitener.T, np.eye(len(noise)), atol=1e-10
    )


@pytest.mark.parametrize("of_mean", [False, True])
def test_a_voxel_with_gaps_gets_generalised_least_squares_on_its_own_scans(of_mean, rng):
    nesting = random_nesting(rng, 15)
    scans = len(nesting.person)
    noise, columns = rng.uniform(1, 2, scans), rng.normal(size=(scans, 4))
    values, ratios = rng.normal(3, 1, (scans, 6)), rng.exponential(1, (2, 6))
    values[:, 1:][rng.random((scans, 5)) < 0.15] = np.nan
    values[nesting.family == 0, 2] = np.nan
    if of_mean:
        terms, widths, fixed = np.ones((scans, 1)), [1], columns - columns.mean(axis=0)
    else:
        terms, widths, fixed = columns[:, :3], [1, 2], columns[:, 3:]
    regressors = make_regressors(terms, widths, fixed, noise, of_mean=of_mean, nesting=nesting)
    forced = Averaging(np.full(len(widths), 1 - 1e-15), "exact", g=1e8)
    found = average_models(regressors, sum_over_subjects(regressors, values, ratios), forced, rng)
    design, count = (
        np.column_stack([terms, fixed, np.ones((scans, 0 if of_mean else 1))]),
        sum(widths),
    )
    for voxel, has in enumerate(np.isfinite(values).T):
        precision = np.linalg.inv(dense(nesting, noise, ratios[:, voxel])[np.ix_(has, has)])
        inverse = np.linalg.inv(design[has].T @ precision @ design[has])
        effects = inverse @ design[has].T @ precision @ values[has, voxel]
        left = values[has, voxel] - design[has] @ effects
        variance = left @ precision @ left / (has.sum() - regressors.nuisance - 2)
        np.testing.assert_allclose(found.mean[voxel], effects[:count], rtol=1e-4)
        errors = np.sqrt(variance * inverse.diagonal()[:count])
        np.testing.assert_allclose(np.sqrt(found.square - found.mean**2)[voxel], errors, rtol=1e-4)


def test_the_shares_are_the_best_cell_of_the_restricted_likelihood_or_nearly(rng):
    nesting = random_nesting(rng, 25)
    scans = len(nesting.person)
    noise, columns = rng.uniform(1, 1.5, scans), rng.normal(size=(scans, 2))
    truth = np.linalg.cholesky(dense(nesting, noise, [1.0, 2.0]))
    values = 5 + columns[:, :1] + truth @ rng.normal(size=(scans, 12))
    shares = Shares(make_regressors(columns, [1, 1], columns[:, :0], noise, nesting=nesting))
    design = np.column_stack([np.ones(scans), columns])

    def deviance(ratios):
        factor = np.linalg.cholesky(dense(nesting, noise, ratios))
        x, y = np.linalg.solve(factor, design), np.linalg.solve(factor, values)
        sizes = 2 * np.log(factor.diagonal()).sum() + np.linalg.slogdet(x.T @ x)[1]
        return (scans - 3) * np.log(np.linalg.lstsq(x, y)[1]) + sizes

    best = np.min([deviance(cell) for cell in shares.grid[:, 10:35].reshape(2, -1).T], axis=0)
    found = shares.estimate(values, shares.penalties())
    assert max(deviance(cell)[n] - best[n] for n, cell in enumerate(found.T)) < 0.3


_LME4 = """
suppressMessages(library(lme4))
data <- read.csv("data.csv")
for (name in grep("^roi", names(data), value = TRUE)) {
    fit <- suppressMessages(lmer(paste(name, "~ dose + score + years +", commandArgs(TRUE)), data))
    table <- coef(summary(fit))
    cat(table[-1, 1], table[-1, 2], sigma(fit)^2 / sum(as.data.frame(VarCorr(fit))$vcov), "\\n")
}
"""


@pytest.mark.service
@pytest.mark.parametrize(
    ("groups", "most_visits", "intercepts"),
    [
        ("none", 5, "(1 | person)"),
        (None, 1, "(1 | family_id)"),
        (None, 5, "(1 | family_id) + (1 | person)"),
    ],
)
def test_a_forced_model_matches_lme4(groups, most_visits, intercepts, rng, tmp_path):
    table, shared = visits_and_families(rng, 60, most_visits, 40)
    values = shared + table[["dose", "score", "years"]].to_numpy() @ np.ones((3, 40))
    values[rng.random(values.shape) < 0.05] = np.nan
    features = pd.DataFrame(values, table["participant_id"]).add_prefix("roi")
    cohort = bnsp.ingest_table(features, table, tmp_path / "cohort")
    fit = bnsp.fit_voxelwise(cohort, "dose,score,years", tmp_path / "fit", groups=groups, **FORCED)
    table.join(features, on="participant_id").to_csv(tmp_path / "data.csv")
    (tmp_path / "fit.R").write_text(_LME4)
    printed = subprocess.check_output(["Rscript", "fit.R", intercepts], cwd=tmp_path, text=True)
    effects, errors, scan = np.split(np.loadtxt(io.StringIO(printed)).T, [3, 6])
    np.testing.assert_allclose(fit.effect_mean, effects, rtol=0.05)
    np.testing.assert_allclose(fit.effect_sd, errors, rtol=0.05)
    np.testing.assert_allclose(fit.variance_share.sel(component="scan"), scan[0], atol=0.06)
