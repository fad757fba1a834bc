import numpy as np
import pytest
from scipy import optimize, stats
from scipy.special import softmax
from sklearn import linear_model

from bnsp_dask.network.evaluation.competitors import COMPETITORS
from bnsp_dask.network.evaluation.folds import assign_folds, split_off
from bnsp_dask.network.evaluation.penalised import ScikitSolver, Solver, fit_penalised, make_columns
from bnsp_dask.network.kernels.proximal import Penalty
from bnsp_dask.network.likelihoods import Normal, Probit
from bnsp_dask.network.regression import Sample
from bnsp_dask.network.settings import NetworkSettings
from bnsp_dask.network.weights import edge_scales

SETTINGS = NetworkSettings(response="y")


def make_split(rng, count, edges, binary=False, covariates=0, effects=(1, -0.7)):
    weights = rng.normal(2, 1, (count + 50, edges)) * rng.uniform(0.5, 3, edges)
    adjustment = rng.normal(30, 5, (count + 50, covariates))
    response = stats.zscore(weights)[:, : len(effects)] @ effects + rng.normal(size=count + 50)
    response = (response > 0) * 1.0 if binary else response + adjustment.sum(axis=1)
    rows = np.arange(count + 50)
    return split_off(
        Sample(weights, adjustment, response, Probit("y", ["0", "1"]) if binary else Normal("y")),
        rows,
        rows >= count,
    ), response[count:]


def solve(method, split, penalty, solver=Solver):
    training = split.training
    rows = np.arange(len(training.response))
    logistic = training.likelihood.classifies
    solver = solver(make_columns(method, split), training.response, logistic, rows)
    linear = solver.linear_predictor(penalty)[len(rows) :]
    assert solver.converged
    return linear


def scaled(split):
    scales = edge_scales(split.training.weights)
    return split.training.weights / scales, split.weights / scales


@pytest.mark.parametrize(
    ("method", "binary", "penalty", "oracle"),
    [
        ("ridge", False, Penalty(0.5, 0.0, 0.0), linear_model.Ridge(0.5 * 40)),
        ("lasso", False, Penalty(0.0, 0.1, 0.0), linear_model.Lasso(0.1, tol=1e-10)),
        (
            "ridge",
            True,
            Penalty(0.5, 0.0, 0.0),
            linear_model.LogisticRegression(C=1 / 20, tol=1e-10),
        ),
        (
            "lasso",
            True,
            Penalty(0.0, 0.05, 0.0),
            linear_model.LogisticRegression(
                C=0.5, l1_ratio=1, solver="saga", tol=1e-8, max_iter=10**5
            ),
        ),
    ],
)
def test_our_solver_matches_scikit_learn(method, binary, penalty, oracle, rng):
    split, _ = make_split(rng, 40, 45, binary)
    training, tested = scaled(split)
    oracle.fit(training - training.mean(axis=0), split.training.response)
    predict = oracle.decision_function if binary else oracle.predict
    np.testing.assert_allclose(
        solve(method, split, penalty), predict(tested - training.mean(axis=0)), atol=5e-3
    )


def test_the_network_lasso_minimises_equation_5_with_the_adjustment_unpenalised(rng):
    split, _ = make_split(rng, 40, 15, covariates=1)
    training, tested = scaled(split)
    touches = np.array([(np.array(np.triu_indices(6, 1)) == node).any(axis=0) for node in range(6)])
    design = np.column_stack([np.ones(40), split.training.adjustment - 30, training])

    def objective(estimate, smoothing):
        squares = estimate[2:] ** 2
        loss = np.mean((design @ estimate - split.training.response) ** 2) / 2
        lasso, group = (
            np.sqrt(squares + smoothing).sum(),
            np.sqrt(touches @ squares + smoothing).sum(),
        )
        return loss + 0.2 / 2 * squares.sum() + 0.05 * lasso + 0.15 * group

    estimate = np.zeros(17)
    for smoothing in 10.0 ** -np.arange(2, 11, 2):
        estimate = optimize.minimize(objective, estimate, args=(smoothing,), jac="3-point").x
    assert (touches @ estimate[2:] ** 2).min() < 1e-6  # a node is dropped, up to the smoothing
    expected = np.column_stack([np.ones(50), split.adjustment - 30, tested]) @ estimate
    found = solve("network-lasso", split, Penalty(0.2, 0.05, 0.15))
    np.testing.assert_allclose(found, expected, atol=3e-3)


@pytest.mark.parametrize(
    ("method", "oracle"),
    [
        ("ridge", linear_model.RidgeCV(np.geomspace(1e-3, 1e5, 40))),
        ("lasso", linear_model.LassoCV(max_iter=10**5)),
        ("network-lasso", linear_model.LassoCV(max_iter=10**5)),
    ],
)
def test_tuning_is_as_good_as_scikit_learns(method, oracle, rng):
    ratios = []
    for _ in range(8):
        split, observed = make_split(rng, 60, 28)
        training, tested = scaled(split)
        theirs = oracle.fit(training, split.training.response).predict(tested)
        ours = fit_penalised(method, split, SETTINGS, rng).predictions.prediction
        ratios.append(np.mean((ours - observed) ** 2) / np.mean((theirs - observed) ** 2))
    assert np.mean(ratios) < 1.02 + 3 * min(stats.sem(ratios), 0.03)


def test_the_baseline_is_least_squares_with_its_intervals(rng):
    split, _ = make_split(rng, 30, 6, covariates=2)
    design, new = (
        np.column_stack([np.ones(len(z)), z]) for z in (split.training.adjustment, split.adjustment)
    )
    estimate, (squares,), *_ = np.linalg.lstsq(design, split.training.response)
    leverage = np.einsum("ni,ij,nj->n", new, np.linalg.inv(design.T @ design), new)
    law = stats.t(27, new @ estimate, np.sqrt(squares / 27 * (1 + leverage)))
    found = fit_penalised("baseline", split, SETTINGS, rng).predictions
    np.testing.assert_allclose(found, [law.mean(), *law.interval(0.95)])


@pytest.mark.parametrize("method", ["bayesian-lasso", "horseshoe"])
def test_the_bayesian_competitors_match_importance_sampling(method, rng):
    split, _ = make_split(rng, 14, 3, effects=(2,))
    training, tested = scaled(split)
    response, count = split.training.response, 400_000
    x, y = training - training.mean(axis=0), stats.zscore(response, ddof=1)
    local = (
        rng.standard_cauchy((count, 3)) ** 2
        if method == "horseshoe"
        else rng.exponential(size=(count, 3))
    )
    variances = local * stats.betaprime(0.5, 1).rvs((count, 1), random_state=rng) / 3
    noise = rng.standard_cauchy(count) ** 2
    precision = x.T @ x + np.eye(3) / variances[:, None]
    means = np.linalg.solve(precision, x.T @ y)
    log_determinant = np.linalg.slogdet(precision)[1] + np.log(variances).sum(axis=1)
    weights = softmax(
        -(log_determinant + 13 * np.log(noise) + (y @ y - means @ x.T @ y) / noise) / 2
    )
    expected = response.mean() + response.std(ddof=1) * (tested - training.mean(axis=0)) @ (
        weights @ means
    )

    found = (
        COMPETITORS[method].fit(split, NetworkSettings(response="y", draws=20_000), rng).predictions
    )
    posterior_sd = np.mean(found.upper - found.lower) / 4
    assert np.abs(found.prediction - expected).max() < 6 * posterior_sd / np.sqrt(8000)


@pytest.mark.parametrize("seed", range(8))
def test_folds_test_everyone_once_keep_groups_whole_and_spread_the_classes(seed):
    rng = np.random.default_rng(seed)
    count, folds = int(rng.integers(60, 100)), int(rng.integers(2, 7))
    labels, families = (
        rng.permutation(np.arange(count) % 3 == 0) * 1.0,
        rng.integers(25, size=count),
    )
    for binary in (False, True):
        together = assign_folds(labels, binary, families, folds, rng)
        assert all(len(set(together[families == family])) == 1 for family in set(families))
        alone = assign_folds(labels, binary, np.arange(count), folds, rng)
        assert np.ptp(np.bincount(alone, minlength=folds)) <= 1
    assert np.ptp(np.bincount(alone[labels == 1], minlength=folds)) <= 1


@pytest.mark.parametrize(
    ("method", "binary", "penalty"),
    [
        ("ridge", False, Penalty(0.5, 0.0, 0.0)),
        ("lasso", False, Penalty(0.0, 0.1, 0.0)),
        ("ridge", True, Penalty(0.5, 0.0, 0.0)),
    ],
)
def test_scikit_learn_spares_the_adjustment_as_our_solver_does(method, binary, penalty, rng):
    split, _ = make_split(rng, 40, 45, binary, covariates=2)
    np.testing.assert_allclose(
        solve(method, split, penalty, ScikitSolver), solve(method, split, penalty), atol=5e-3
    )
