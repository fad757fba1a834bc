"""Network regression as scikit-learn estimators, which work on arrays and need no store."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtr
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.errors import BnspError, ConvergenceWarning, StatisticalWarning, warn
from bnsp_dask.execution.blas import single_threaded_blas
from bnsp_dask.network.convergence import ChainsInMemory, sample_until_converged
from bnsp_dask.network.leave_one_out import Calibration
from bnsp_dask.network.likelihoods import Likelihood, Normal, Probit
from bnsp_dask.network.regression import Sample, prepare
from bnsp_dask.network.rotation import Rotation
from bnsp_dask.network.samplers import make_model
from bnsp_dask.network.samplers.model import Draws, for_predicting, linear_predictor
from bnsp_dask.network.settings import NetworkSettings
from bnsp_dask.network.summaries import qvalues, selected_nodes, summarise
from bnsp_dask.network.weights import MOST_MISSING, Weights

_KEPT_DRAWS = 500  # to predict with
_TO_PREDICT = ("intercept", "adjustment_effect", "edge_effect")
_PARAMETERS = """Parameters
    ----------
    rank : int, default 5
        Most latent dimensions.
    standardize : bool, default True
        Bring the edges to one variance first.
    diagonal : bool, default None
        Whether vectors hold the matrices' diagonal, as nilearn's do without ``discard_diagonal``.
        By default they do if those columns are constant; else a warning asks which it is.
    fdr : float, default 0.05
        False discovery rate of regions, and of edges.
    chains : int, default 4
        Independent chains, which run one after the other.
    warmup : int, default 1000
        Sweeps to discard, per chain.
    draws : int, default None
        Sweeps after warm-up, per chain. By default until converged.
    max_draws : int, default None
        Where to give up on converging: by default 252,000.
    random_state : int, numpy.random.RandomState or None, default 0
        Seed of the random numbers.

    Attributes
    ----------
    coef_ : ndarray
        Each edge's mean effect, laid out as one subject of X; 0 if it was not fitted. Predictions
        multiply these by a slope that leaving one out calibrates.
    edge_qvalue_, edge_selected_ : ndarray
        Each edge's q-value, and whether that is within `fdr`, laid out likewise.
    node_probability_, node_selected_ : ndarray
        Each region's probability of being influential, and whether it is selected.
    converged_ : bool
        Whether the chains have converged."""


class _Fitted(NamedTuple):
    """What predicting one trait needs."""

    likelihood: Likelihood
    weights: Weights
    draws: Draws
    calibration: Calibration

    def predict(self, edges: Floats) -> Floats:
        edges, none = self.weights.of_new(edges), edges[:, :0]
        linear = linear_predictor(self.draws, edges, none)
        linear += self.calibration.correction(edges, none)
        return (ndtr(linear) if self.likelihood.latent else linear).mean(axis=0)


class _NetworkEstimator(BaseEstimator):
    def __init__(
        self,
        *,
        rank: int = 5,
        standardize: bool = True,
        diagonal: bool | None = None,
        fdr: float = 0.05,
        chains: int = 4,
        warmup: int = 1000,
        draws: int | None = None,
        max_draws: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.rank, self.standardize, self.diagonal, self.fdr = rank, standardize, diagonal, fdr
        self.chains, self.warmup, self.draws, self.max_draws = chains, warmup, draws, max_draws
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        return tags

    def _read_training(self, connectomes: ArrayLike, trait: ArrayLike, **checks: Any) -> Any:
        """Check the subjects, learn where their edges lie, and give those and the trait."""
        if trait is not None and pd.isna(np.asarray(trait)).any():
            raise BnspError("The trait y has missing values (None or NaN). Leave them out.")
        values, trait = validate_data(
            self, _without_diagonal(connectomes), trait, ensure_min_samples=3, **_READING, **checks
        )
        self._shape, self._columns = values.shape[1:], _find_edges(values, self.diagonal)
        return self._edges(values), trait

    def _read_new(self, connectomes: ArrayLike) -> Floats:
        check_is_fitted(self)
        values = validate_data(self, _without_diagonal(connectomes), reset=False, **_READING)
        if values.shape[1:] != self._shape:
            raise BnspError(f"A subject has the shape {values.shape[1:]}, not {self._shape}.")
        return self._edges(values)

    def _edges(self, values: Floats) -> Floats:
        rounding = 1e-5 * np.nan_to_num(np.abs(values)).max()
        if values.ndim == 3 and not np.allclose(values, values.mT, 1e-4, rounding, equal_nan=True):
            raise BnspError("The matrices are not symmetric. Fill in both of their triangles.")
        edges = np.where(self._columns < 0, 0, values.reshape(len(values), -1)[:, self._columns])
        if count := (np.isnan(edges).mean(axis=1) > MOST_MISSING).sum():
            caution = (
                f"{count} subjects lack over {MOST_MISSING:.0%} of their edges. Leave them out."
            )
            warn(StatisticalWarning(caution))
        return edges

    def _as_given(self, of_edges: Any, elsewhere: Any) -> Any:
        """Lay out a value for each edge as the columns of X, or as a matrix."""
        laid = np.full(self._shape, elsewhere, of_edges.dtype)
        real = self._columns >= 0
        laid.flat[self._columns[real]] = laid.T.flat[self._columns[real]] = of_edges[real]
        return laid

    def _fit(self, edges: Floats, responses: list[Floats], likelihood: Likelihood) -> None:
        """Fit each response. With several, the attributes gain a first axis."""
        seed = int(check_random_state(self.random_state).randint(2**31))
        settings = NetworkSettings.among(self.get_params() | {"response": "y", "seed": seed})
        rotations: dict[str, Rotation] = {}
        self._fits, found, faults = [], [], []
        for response in responses:
            with single_threaded_blas():
                sample = Sample(edges, edges[:, :0], response, likelihood)
                regression = prepare(sample, settings, rotations)
                chains = ChainsInMemory(make_model(regression, settings))
                faults += sample_until_converged(chains).convergence_faults
            draws, weights = chains.draws(), regression.weights
            effects, nodes = summarise(draws["edge_effect"]), chains.node_probabilities().mean(0)
            of_edges, of_nodes = qvalues(effects, nodes, weights, regression.edge_scales, "default")
            found.append(
                {
                    "coef_": self._as_given(np.nan_to_num(effects["mean"]), 0),
                    "edge_qvalue_": self._as_given(of_edges, np.nan),
                    "edge_selected_": self._as_given(of_edges <= settings.fdr, False),
                    "node_probability_": nodes,
                    "node_selected_": selected_nodes(of_nodes, settings),
                }
            )
            pooled = {name: np.concatenate(for_predicting(draws, name)) for name in _TO_PREDICT}
            kept = {
                name: each[:: -(-len(each) // _KEPT_DRAWS)].copy() for name, each in pooled.items()
            }
            self._fits.append(_Fitted(likelihood, weights, kept, chains.calibration()))
        for name in found[0]:
            values = np.array([each[name] for each in found])
            setattr(self, name, values if len(found) > 1 else values[0])
        self.converged_ = not faults
        if faults:
            warn(ConvergenceWarning(f"The fit has not converged: {'; '.join(faults)}."))


class NetworkRegressor(RegressorMixin, _NetworkEstimator):
    """Regress a numeric trait on connectomes, with the default model of `fit_network`.

    X is a stack of symmetric matrices on (subject, region, region), or nilearn's vectors, which are
    the lower triangles, row by row. NaN is imputed.

    {parameters}

    Examples
    --------
    >>> import numpy as np
    >>> import bnsp_dask as bnsp
    >>> halves = np.random.default_rng(0).normal(size=(60, 6, 6))
    >>> matrices = halves + halves.mT
    >>> trait = matrices[:, 0, 1] + halves[:, 2, 2] / 2
    >>> bnsp.NetworkRegressor().fit(matrices, trait).node_selected_.nonzero()[0].tolist()
    [0, 1]
    """

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit connectomes X and a trait y."""
        edges, trait = self._read_training(X, y, y_numeric=True)
        if np.ptp(trait := trait.astype(float)) == 0:
            raise BnspError("The trait is constant.")
        self._fit(edges, [trait], Normal("y"))
        return self

    def predict(self, X: ArrayLike) -> Floats:
        """Give each subject's predictive mean."""
        edges = self._read_new(X)
        return self._fits[0].predict(edges)


class NetworkClassifier(ClassifierMixin, _NetworkEstimator):
    """Classify connectomes by probit regression, with the default model of `fit_network`.

    X is a stack of symmetric matrices on (subject, region, region), or nilearn's vectors, which are
    the lower triangles, row by row. NaN is imputed. Effects are in probits. Of more than two
    classes, each is fitted against the rest, and the attributes have the classes as a first axis.

    {parameters}
    classes_ : ndarray
        The classes. Of two, the second is the positive one.

    Examples
    --------
    >>> import numpy as np
    >>> import bnsp_dask as bnsp
    >>> halves = np.random.default_rng(0).normal(size=(100, 6, 6))
    >>> matrices = halves + halves.mT
    >>> group = np.where(matrices[:, 0, 1] + halves[:, 2, 2] > 0, "patient", "control")
    >>> fitted = bnsp.NetworkClassifier().fit(matrices[:80], group[:80])
    >>> fitted.predict_proba(matrices[80:]).shape, bool(fitted.edge_selected_[0, 1])
    ((20, 2), True)
    """

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit connectomes X and classes y."""
        edges, trait = self._read_training(X, y)
        check_classification_targets(trait)
        if len(classes := np.unique(trait)) == 1:
            raise BnspError("The trait has only one class.")
        positives = classes[1:] if len(classes) == 2 else classes
        responses = [(trait == each).astype(float) for each in positives]
        self._fit(edges, responses, Probit("y", ["other", "positive"]))
        self.classes_ = classes
        return self

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Give each class's probability, on (subject, class)."""
        edges = self._read_new(X)
        chances = np.column_stack([fit.predict(edges) for fit in self._fits])
        if len(self.classes_) == 2:
            return np.hstack([1 - chances, chances])
        chances = np.maximum(chances, np.finfo(float).tiny)
        return chances / chances.sum(axis=1, keepdims=True)

    def predict(self, X: ArrayLike) -> Any:
        """Give each subject's likeliest class."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]


for _estimator in (NetworkRegressor, NetworkClassifier):
    _estimator.__doc__ = (_estimator.__doc__ or "").replace("{parameters}", _PARAMETERS)

_READING: dict[str, Any] = {"dtype": np.float64, "allow_nd": True, "ensure_all_finite": "allow-nan"}


def _without_diagonal(connectomes: Any) -> Any:
    """Zero the diagonals of matrices, and those of vectors if they are NaN or Fisher's infinity."""
    if (values := np.asarray(connectomes)).ndim < 3:
        if values.ndim < 2 or values.dtype.kind != "f":
            return connectomes
        diagonal = np.isin(np.arange(values.shape[1]), _diagonal_columns(values.shape[1]))
        if diagonal.sum() < 2 or np.isfinite(values[:, diagonal]).any():
            return connectomes
        return np.where(diagonal, 0, values)
    if values.ndim > 3 or values.shape[1] != values.shape[2] or values.shape[1] < 2:
        raise BnspError(f"X has the shape {values.shape}, and not (subject, region, region).")
    return np.where(np.eye(values.shape[1], dtype=bool), 0, values)


def _diagonal_columns(count: int) -> Integers:
    """Give the places of the diagonal in vectors of this length, if they should hold it."""
    return np.cumsum(np.arange(1, (1 + math.isqrt(1 + 8 * count)) // 2)) - 1


def _find_edges(values: Floats, diagonal: bool | None) -> Integers:
    """Give the place, in a subject's flattened values, of each edge of the upper triangle."""
    count = values.shape[1]
    if values.ndim == 3:
        return np.ravel_multi_index(np.triu_indices(count, 1), (count, count))
    nodes = math.ceil((1 + math.sqrt(1 + 8 * count)) / 2)
    if count < nodes * (nodes - 1) // 2:
        caution = f"{count} columns are no matrix's triangle, so the regions mean nothing."
        warn(StatisticalWarning(caution))
        diagonal = False
    elif diagonal is None:
        would_be = values[:, _diagonal_columns(count)]
        diagonal = nodes > 3 and bool(np.nanstd(would_be) < 1e-6 * (1 + np.nanstd(values)))
        if not diagonal:
            caution = (
                f"The vectors are read as {nodes} regions without the diagonal, but could be "
                f"{nodes - 1} with it. Say which by diagonal=False or diagonal=True."
            )
            warn(StatisticalWarning(caution))
    earlier, later = np.triu_indices(nodes - diagonal, 1)
    places = (later + diagonal) * (later + diagonal - 1) // 2 + earlier
    return np.where(places < count, places, -1)
