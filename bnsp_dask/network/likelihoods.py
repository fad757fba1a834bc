"""How a trait is coded, sampled, predicted, scored and worded."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.design.dependence import Nesting
from bnsp_dask.errors import BnspError, listing, named, suggestion
from bnsp_dask.io.levels import as_level, levels_of
from bnsp_dask.network.dependence import latent_ratios

LEAST_IN_A_CLASS = 3
# The prior sd, in probits, of a binary trait's intercept and of its standardised covariates.
_COVARIATE_SD = 5.0


class Predictions(NamedTuple):
    """A mean or a probability for each subject, and its 95% interval."""

    prediction: Floats
    lower: Floats
    upper: Floats


class Noise(NamedTuple):
    """How the subjects' noise departs from being independent and alike."""

    levels: Floats  # (subject): 1 for most
    nesting: Nesting
    ratios: Floats  # of the family's and the person's variance to a scan's, in the response


class Rows(NamedTuple):
    """The regression that is left for the sampler, before scaling."""

    weights: Floats
    covariates: Floats
    response: Floats
    dof: int
    response_sd: float
    ratios: Floats  # as the sampler has them
    to_covariates: tuple[Floats, Floats, Floats]  # the last three fields of model.Units


class Words(NamedTuple):
    trait: str  # in a sentence
    coding: str  # in `bnsp info`
    unit: str  # of an effect
    increase: str  # what a positive effect goes with
    predicted: str  # what a prediction is


@dataclass(frozen=True)
class Likelihood(ABC):
    trait: str
    classes: list[str] | None = None  # the positive one last

    name: ClassVar[str]  # in a result's attribute `likelihood_name`
    latent: ClassVar[bool]  # the sampler draws the response, and its noise has variance one
    light_tails: ClassVar[bool]  # of the priors, which the data may be unable to tame
    classifies: ClassVar[bool]  # folds keep the classes' shares, and competitors are logistic
    link: ClassVar[str]  # a clause for the methods paragraph
    headline: ClassVar[tuple[str, float, str]]  # the main score, its value by chance, in words

    @abstractmethod
    def rows(self, weights: Floats, adjustment: Floats, response: Floats, noise: Noise) -> Rows:
        """Turn the subjects into the regression that the sampler sees.

        Each one's row is divided by their scan's noise level. The effects and the noise that come
        out are those of a new subject, whose family is not known.
        """

    @abstractmethod
    def predict(self, linear: Floats, noise_sd: Floats) -> Predictions:
        """Summarise the predictive distribution, from linear predictors on (draw, subject)."""

    @abstractmethod
    def score(self, observed: Floats, predictions: Predictions, fold: Integers) -> dict[str, float]:
        """Measure predictions against what was observed."""

    @property
    @abstractmethod
    def words(self) -> Words:
        """How reports and summaries speak of the trait."""


class Normal(Likelihood):
    """A numeric trait with normal noise."""

    latent = light_tails = classifies = False
    name, link, headline = "normal", "", ("r2", 0, "guessing the mean")

    def rows(self, weights: Floats, adjustment: Floats, response: Floats, noise: Noise) -> Rows:
        """Integrate the intercept and the adjustment out, under their flat prior.

        One rotation splits off the rows that they use up, and leaves at most one more than there
        are edges, however many subjects there are.
        """
        subjects, count = len(response), 1 + adjustment.shape[1]
        columns = np.column_stack([np.ones(subjects), adjustment, weights, response])
        columns /= noise.levels[:, None]
        if noise.nesting.is_dependent:
            columns = noise.nesting.whiten(columns, 1 / noise.levels, noise.ratios)
            columns *= np.sqrt(1 + noise.ratios.sum())
        used, left = np.vsplit(np.asarray(np.linalg.qr(columns, mode="r")), [count])
        left[:-1] = left[
            -2::-1
        ].copy()  # the triangle's zeros go first, where the sampler skips them
        root = np.linalg.inv(used[:, :count])
        return Rows(
            weights=left[:, count:-1],
            covariates=np.zeros((0, len(left))),
            response=left[:, -1],
            dof=subjects - count,
            response_sd=float(np.linalg.norm(left[:, -1]) / np.sqrt(subjects - count)),
            ratios=noise.ratios,
            to_covariates=(root @ used[:, -1], root @ used[:, count:-1], root),
        )

    def predict(self, linear: Floats, noise_sd: Floats) -> Predictions:
        ends = (_mixture_quantile(linear, noise_sd[:, None], level) for level in (0.025, 0.975))
        return Predictions(linear.mean(axis=0), *ends)

    def score(self, observed: Floats, predictions: Predictions, fold: Integers) -> dict[str, float]:
        predicted, lower, upper = predictions
        error = float(np.mean((predicted - observed) ** 2))
        covered = (lower <= observed) & (observed <= upper)
        return {
            "r2": 1 - error / float(observed.var()),
            "mspe": error,
            "coverage": float(np.mean(np.where(np.isnan(lower), np.nan, covered))),
            "interval_length": float(np.mean(upper - lower)),
        }

    @property
    def words(self) -> Words:
        return Words(self.trait, self.trait, self.trait, f"higher {self.trait}", self.trait)


class Probit(Likelihood):
    """A trait with two classes, which are the signs of a latent normal response."""

    classes: list[str]
    latent = light_tails = classifies = True
    name, link, headline = "probit", " with a probit link", ("auc", 0.5, "chance")

    def rows(self, weights: Floats, adjustment: Floats, response: Floats, noise: Noise) -> Rows:
        """Centre the edges, and scale the covariates so that their prior is standard normal.

        Each random intercept is one more such covariate.
        """
        subjects, means = len(response), weights.mean(0)
        root = _COVARIATE_SD * np.diag([1, *(1 / adjustment.std(axis=0))])
        root[0, 1:] = -adjustment.mean(axis=0) @ root[1:, 1:]
        slopes = np.zeros((len(root), len(means)))
        slopes[0] = means
        ratios = (
            latent_ratios(noise.ratios, response.mean()) if noise.ratios.any() else noise.ratios
        )
        total_sd = np.sqrt(1 + ratios.sum())
        covariates = [total_sd * (np.column_stack([np.ones(subjects), adjustment]) @ root).T]
        for unit, ratio in zip((noise.nesting.family, noise.nesting.person), ratios, strict=True):
            if ratio:
                covariates.append(np.sqrt(ratio) * (np.arange(unit.max() + 1)[:, None] == unit))
        return Rows(
            weights=total_sd * (weights - means) / noise.levels[:, None],
            covariates=np.ascontiguousarray(np.vstack(covariates) / noise.levels),
            response=2.0 * response - 1,
            dof=subjects,
            response_sd=1.0,
            ratios=ratios,
            to_covariates=(np.zeros(len(root)), slopes, root),
        )

    def predict(self, linear: Floats, noise_sd: Floats) -> Predictions:
        probability = ndtr(linear)
        return Predictions(
            probability.mean(axis=0), *np.quantile(probability, [0.025, 0.975], axis=0)
        )

    def score(self, observed: Floats, predictions: Predictions, fold: Integers) -> dict[str, float]:
        """Score by AUC within folds: across them, each fit's share of cases biases the order."""
        from sklearn.metrics import log_loss, roc_auc_score  # slow to import

        predicted = predictions.prediction
        pairs = np.bincount(fold, observed) * np.bincount(fold, 1 - observed)
        within = [
            roc_auc_score(observed[fold == n], predicted[fold == n]) for n in np.flatnonzero(pairs)
        ]
        return {
            "auc": np.average(within, weights=pairs[pairs > 0])
            if within
            else roc_auc_score(observed, predicted),
            "accuracy": float(np.mean((predicted > 0.5) == observed)),
            "log_loss": log_loss(observed, predicted),
        }

    @property
    def words(self) -> Words:
        other, positive = self.classes
        return Words(
            trait=f"{self.trait} ({positive} against {other})",
            coding=f"{self.trait}, binary; the positive class is {positive}, against {other}",
            unit="probits",
            increase=f"a higher chance of {positive}",
            predicted=f"the probability that {self.trait} is {positive}",
        )


LIKELIHOODS: dict[str, Callable[..., Likelihood]] = {Normal.name: Normal, Probit.name: Probit}


def code_trait(column: pd.Series, positive: str | None) -> tuple[Likelihood, Floats]:
    """Choose the likelihood that suits a column, and give the response as numbers."""
    name, values = str(column.name), list(map(as_level, levels_of(column)))
    if len(values) == 1:
        raise BnspError(f"The response {name} is constant: its one value or class is {values[0]}.")
    if len(values) > 2:
        if not pd.api.types.is_numeric_dtype(column):
            raise BnspError(
                "The response must be numeric or have two classes, "
                f"but {name} holds {listing(values)}."
            )
        if positive is not None:
            raise BnspError(f"{named('positive')} needs two classes, and {name} is numeric.")
        return Normal(name), column.to_numpy(float)
    positive = positive or values[1]
    if positive not in values:
        raise BnspError(f"{name} has no class {positive!r}. {suggestion(positive, values)}")
    labels = column.astype(object).map(as_level)
    if (counts := labels.value_counts()).min() < LEAST_IN_A_CLASS:
        raise BnspError(
            f"Too few subjects: class {counts.idxmin()} of {name} has {counts.min()}, "
            f"and needs {LEAST_IN_A_CLASS}."
        )
    classes = sorted(values, key=lambda value: value == positive)
    return Probit(name, classes), (labels == positive).to_numpy(float)


def _mixture_quantile(means: Floats, sds: Floats, level: float) -> Floats:
    """Find a quantile of a mixture of normals by bisection, which adds no Monte Carlo error."""
    low, high = (means - 2 * sds).min(axis=0), (means + 2 * sds).max(axis=0)
    for _ in range(24):
        middle = (low + high) / 2
        below = ndtr((middle - means) / sds).mean(axis=0) < level
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return (low + high) / 2
