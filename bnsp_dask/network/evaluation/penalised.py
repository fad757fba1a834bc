"""Ridge, lasso, the network lasso of Arroyo Relión et al. (2019), and covariates alone.

All see the edges on our model's scale, leave the adjustment unpenalised, and are tuned by
cross-validation within the training subjects.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import expit
from sklearn.linear_model import Lasso, LogisticRegression, Ridge

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.network.evaluation.folds import Outcome, Split, assign_folds
from bnsp_dask.network.kernels.proximal import Penalty, Regression, minimise
from bnsp_dask.network.likelihoods import Predictions
from bnsp_dask.network.settings import NetworkSettings
from bnsp_dask.network.weights import Weights, edge_scales, fitted_graph

TUNING_FOLDS = 5
_TOLERANCE = 1e-5  # of the gradient, for a response of unit variance
_FREE_SD = 10.0  # the prior sd, in logits, that keeps a separating covariate finite
# A path is left when its tuning loss has risen for this many penalties in a row.
_PATIENCE = 5


class Columns(NamedTuple):
    """The regressors, scaled as the training subjects dictate. The tested subjects come last."""

    free: Floats  # (subject, column)
    edges: Floats  # (subject, column)
    edge_of: Integers
    to_effects: Callable[[Floats], Floats]  # from the columns' coefficients to all the edges'


class Solver:
    """Fits some of the subjects with any penalty, by our kernel, starting from the last fit."""

    def __init__(self, columns: Columns, response: Floats, logistic: bool, rows: Integers) -> None:
        edges = columns.edges[rows]
        # The step suits the edges' largest singular value, so the free columns get that too.
        boost = max(np.linalg.norm(edges, 2) / np.sqrt(len(rows)), 1) if edges.size else 1.0
        self._design = np.column_stack([columns.free * boost, columns.edges])
        curvature = np.linalg.norm(self._design[rows], 2) ** 2 / len(rows) / (4 if logistic else 1)
        self._problem = Regression(
            np.ascontiguousarray(self._design[rows].T),
            response[rows],
            logistic,
            columns.free.shape[1],
            float(logistic * (boost / _FREE_SD) ** 2 / len(rows)),
            columns.edge_of,
            float(1 / curvature),
        )
        self.estimate = np.zeros(self._design.shape[1])
        self.converged = True

    def linear_predictor(self, penalty: Penalty) -> Floats:
        """Fit with this penalty, and give the linear predictor of all the subjects."""
        self.converged = minimise(self._problem, penalty, _TOLERANCE, self.estimate)
        return self._design @ self.estimate


class ScikitSolver(Solver):
    """The same by scikit-learn, which has ridge, lasso and logistic ridge."""

    def __init__(self, columns: Columns, response: Floats, logistic: bool, rows: Integers) -> None:
        self._design, self._free = np.hstack([columns.free, columns.edges]), columns.free.shape[1]
        self._rows, self._response = rows, response[rows]
        self.estimate, self.converged = np.zeros(self._design.shape[1]), True
        options = {"fit_intercept": False, "warm_start": True, "max_iter": 10**6}
        self._logistic = LogisticRegression(tol=_TOLERANCE / 10, **options) if logistic else None
        self._lasso = Lasso(tol=_TOLERANCE, **options)
        # Its penalties spare no column, so a linear model has the free ones projected out.
        left = np.column_stack([columns.edges[rows], self._response])
        self._slopes = np.linalg.lstsq(columns.free[rows], left)[0]
        self._left = np.asfortranarray(left - columns.free[rows] @ self._slopes)

    def linear_predictor(self, penalty: Penalty) -> Floats:
        ridge = penalty.ridge * len(self._rows)
        if (model := self._logistic) is not None:
            # Scaled so, the free columns feel the one penalty as their prior of sd _FREE_SD.
            scales = np.where(np.arange(len(self.estimate)) < self._free, _FREE_SD * ridge**0.5, 1)
            model.set_params(C=1 / ridge).coef_ = (self.estimate / scales)[None]
            self.estimate = (
                scales * model.fit(self._design[self._rows] * scales, self._response).coef_[0]
            )
        else:
            model = self._lasso.set_params(alpha=penalty.lasso)
            if ridge:  # iteratively: a factorisation for each penalty is too slow in a large cohort
                model = Ridge(ridge, fit_intercept=False, solver="lsqr", tol=1e-9)
            effects = model.fit(self._left[:, :-1], self._left[:, -1]).coef_
            self.estimate = np.concatenate([self._slopes @ np.append(-effects, 1), effects])
        self.converged = bool(np.all(model.n_iter_ != model.max_iter))
        return self._design @ self.estimate


def choose_solver(
    method: str, columns: Columns, response: Floats, logistic: bool, rows: Integers
) -> Solver:
    """Take scikit-learn's if it can: it needs both classes, and has no such logistic lasso."""
    offered = method == "ridge" or (method == "lasso" and not logistic)
    solver = ScikitSolver if offered and np.ptp(response[rows]) > 0 else Solver
    return solver(columns, response, logistic, rows)


def fit_penalised(
    method: str, split: Split, settings: NetworkSettings, rng: np.random.Generator
) -> Outcome:
    """Tune the penalty within the training subjects, and fit them all with it."""
    training, count, logistic = (
        split.training,
        len(split.groups),
        split.training.likelihood.classifies,
    )
    if method == "baseline" and not logistic:
        return Outcome(_least_squares(split), True, np.zeros(split.weights.shape[1]))
    centre, scale = (0, 1) if logistic else (training.response.mean(), _adjusted_sd(split))
    response, columns = (
        (training.response - centre) / scale,
        make_columns(method, split, settings.standardize),
    )
    make_solver = partial(choose_solver, method, columns, response, logistic)
    path, loss = [Penalty(0.0, 0.0, 0.0)], np.nan
    if method != "baseline":
        paths = _paths(method, columns, response)
        path, loss = _tune(paths, make_solver, response, logistic, split.groups, rng)
    solver = make_solver(np.arange(count))
    for penalty in path:
        linear = solver.linear_predictor(penalty)[count:]
    effects = scale * columns.to_effects(solver.estimate[columns.free.shape[1] :])
    if logistic:
        predictions = Predictions(expit(linear), *np.full((2, len(linear)), np.nan))
    else:
        mean, margin = centre + scale * linear, 1.96 * scale * np.sqrt(loss)
        predictions = Predictions(mean, mean - margin, mean + margin)
    return Outcome(
        predictions, solver.converged, effects, effects != 0 if "lasso" in method else None
    )


def make_columns(method: str, split: Split, standardize: bool = True) -> Columns:
    training, count = split.training, len(split.groups)
    free = np.vstack([training.adjustment, split.adjustment])
    free = np.column_stack([np.ones(len(free)), free - free[:count].mean(axis=0)])
    free = free @ np.linalg.inv(np.asarray(np.linalg.qr(free[:count], mode="r"))) * np.sqrt(count)
    if method == "baseline":
        return Columns(
            free, free[:, :0], np.zeros((0, 0), int), lambda _: np.zeros(split.weights.shape[1])
        )
    known = Weights.of(training.weights)
    usable, edges = known.fitted, known.impute(np.vstack([training.weights, split.weights]))
    scales = edge_scales(edges[:count], standardize=standardize)
    edges = edges / scales
    # The free columns absorb this part of the edges, so taking it out only helps the solver.
    edges -= free @ (free[:count].T @ edges[:count] / count)
    if method == "ridge":
        # A ridge estimate lies in the span of the training subjects.
        span = np.linalg.qr(edges[:count].T).Q.T
        edges = edges @ span.T

    def to_effects(coefficients: Floats) -> Floats:
        effects = np.zeros(len(usable))
        effects[usable] = (coefficients @ span if method == "ridge" else coefficients) / scales
        return effects

    return Columns(free, edges, fitted_graph(usable)[-1], to_effects)


def _paths(method: str, columns: Columns, response: Floats) -> list[list[Penalty]]:
    """List sequences of penalties, each from one that leaves next to nothing to a light one."""
    edges = columns.edges[: len(response)]
    if method == "ridge":
        typical = np.sum(edges**2) / len(edges) / min(edges.shape)
        return [[Penalty(ridge, 0.0, 0.0) for ridge in typical * np.geomspace(1e3, 1e-4, 29)]]
    gradient = np.abs(response @ edges) / len(edges)
    falling = np.geomspace(1, 1e-3, 31)
    if method == "lasso":
        return [[Penalty(0.0, lasso, 0.0) for lasso in gradient.max() * falling]]
    by_node = np.linalg.norm(np.append(gradient, 0)[columns.edge_of], axis=1).max() / 2
    return [
        [Penalty(ridge * f, share * gradient.max() * f, (1 - share) * by_node * f) for f in falling]
        for share in (0.0, 0.5, 0.9)
        for ridge in (0.0, 1.0)
    ]


def _tune(
    paths: list[list[Penalty]],
    make_solver: Callable[[Integers], Solver],
    response: Floats,
    logistic: bool,
    groups: Integers,
    rng: np.random.Generator,
) -> tuple[list[Penalty], float]:
    """Give the path up to the best penalty, and that one's mean squared error or log loss."""
    most = np.bincount(response.astype(int)).max() if logistic else len(response)
    count = min(TUNING_FOLDS, len(np.unique(groups)), most)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        folds = assign_folds(response, logistic, groups, count, rng)
    solvers = {fold: make_solver(np.flatnonzero(folds != fold)) for fold in np.unique(folds)}
    tried = []
    for path in paths:
        losses = []
        for solver in solvers.values():
            solver.estimate[:] = 0
        for penalty in path:
            linear = np.empty(len(response))
            for fold, solver in solvers.items():
                linear[folds == fold] = solver.linear_predictor(penalty)[: len(folds)][
                    folds == fold
                ]
            errors = (
                np.logaddexp(0, linear) - response * linear
                if logistic
                else (linear - response) ** 2
            )
            losses.append(float(errors.mean()))
            recent = losses[-_PATIENCE - 1 :]
            if (
                len(recent) > _PATIENCE
                and min(np.diff(recent)) > 0
                and losses[-1] > 1.2 * min(losses)
            ):
                break
        tried.append((path[: np.argmin(losses) + 1], min(losses)))
    return min(tried, key=lambda each: each[1])


def _least_squares(split: Split) -> Predictions:
    response, free = split.training.response, make_columns("baseline", split).free
    count, width = len(response), free.shape[1]
    mean = free[count:] @ (response @ free[:count]) / count
    leverage = np.sum(free[count:] ** 2, axis=1) / count
    margin = stats.t.ppf(0.975, count - width) * _adjusted_sd(split) * np.sqrt(1 + leverage)
    return Predictions(mean, mean - margin, mean + margin)


def _adjusted_sd(split: Split) -> float:
    response = split.training.response
    free = make_columns("baseline", split).free[: len(response)]
    left = response - free @ (response @ free) / len(response)
    return float(np.sqrt(left @ left / (len(response) - free.shape[1])))
