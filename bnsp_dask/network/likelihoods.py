"""How a trait is coded, sampled, predicted, scored and worded."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.errors import BnspError, listing, named, suggestion
from bnsp_dask.io.levels import as_level, levels_of
from bnsp_dask.network import scores
from bnsp_dask.network.dependence import latent_ratios
from bnsp_dask.network.settings import NetworkSettings

LEAST_IN_A_CLASS, MOST_CLASSES = 3, 20
_R2: tuple[str, float, str] = ("r2", 0, "guessing the mean")
REST = "the rest"  # the other class, when one of several is the positive one


class Predictions(NamedTuple):
    """A mean or a probability for each subject, and its 95% interval."""

    prediction: Floats
    lower: Floats
    upper: Floats


class Words(NamedTuple):
    trait: str  # in a sentence
    coding: str  # in `bnsp info`
    unit: str  # of an effect
    increase: str  # what a positive effect goes with
    predicted: str  # what a prediction is


@dataclass(frozen=True)
class Likelihood(ABC):
    trait: str
    classes: list[str] | None = None  # from the lowest, and so with a positive one last
    rest: tuple[str, ...] = ()  # the values that the class `REST` stands for

    name: ClassVar[str]  # in a result's attribute `likelihood_name`
    latent: ClassVar[bool]  # the sampler draws the response, and its noise has variance one
    classifies: ClassVar[bool]  # folds keep the classes' shares, and competitors are logistic
    link: ClassVar[str]  # a clause for the methods paragraph
    headline: ClassVar[tuple[str, float, str]]  # the main score, its value by chance, in words

    @abstractmethod
    def code(self, column: pd.Series) -> Floats:
        """Give a column of the trait as numbers, with NaN for what is missing or is no class."""

    @abstractmethod
    def predict(self, linear: Floats, noise_sd: Floats, cutpoints: Floats) -> Predictions:
        """Summarise the predictive distribution, from linear predictors on (draw, subject).

        `noise_sd` broadcasts against them, and the classes' `cutpoints` are on (draw, cutpoint).
        """

    def score(self, observed: Floats, predictions: Predictions, fold: Integers) -> dict[str, float]:
        """Measure predictions against what was observed."""
        return scores.of_numbers(observed, *predictions, fold)

    def nearest(self, response: Floats) -> Floats:
        """Take averages of the response to values that it can have."""
        return response

    def class_numbers(self, response: Floats) -> Integers:
        """Number each subject's class from 0."""
        return np.zeros(len(response), np.int64)

    def latent_ratios(self, ratios: Floats, response: Floats) -> Floats:
        """Turn the random intercepts' variance ratios in the response into the sampler's."""
        return ratios

    @property
    @abstractmethod
    def words(self) -> Words:
        """How reports and summaries speak of the trait."""


class Normal(Likelihood):
    """A numeric trait with normal noise."""

    latent = classifies = False
    name, link, headline = "normal", "", _R2

    def code(self, column: pd.Series) -> Floats:
        return pd.to_numeric(column.astype(object), errors="coerce").to_numpy(float)

    def predict(self, linear: Floats, noise_sd: Floats, cutpoints: Floats) -> Predictions:
        ends = (_mixture_quantile(linear, noise_sd, level) for level in (0.025, 0.975))
        return Predictions(linear.mean(axis=0), *ends)

    @property
    def words(self) -> Words:
        return Words(self.trait, self.trait, self.trait, f"higher {self.trait}", self.trait)


class Ordinal(Likelihood):
    """A trait with ordered classes, which are intervals of a latent normal response."""

    classes: list[str]
    latent, classifies = True, False
    name, link, headline = "ordinal", " with an ordered probit link", _R2

    @property
    def values(self) -> Floats:
        """The number that stands for each class: itself if they are rising numbers, else 1, 2..."""
        numbers = pd.to_numeric(self.classes, errors="coerce").astype(float)
        return numbers if (np.diff(numbers) > 0).all() else np.arange(1.0, len(numbers) + 1)

    def code(self, column: pd.Series) -> Floats:
        numbers = dict(zip(self.classes, self.values, strict=True))
        labels = column.astype(object).map(as_level, na_action="ignore")
        return labels.map(numbers).to_numpy(float)

    def class_numbers(self, response: Floats) -> Integers:
        return np.searchsorted((self.values[1:] + self.values[:-1]) / 2, response).astype(np.int64)

    def nearest(self, response: Floats) -> Floats:
        return self.values[self.class_numbers(response)]

    def class_probabilities(self, linear: Floats, noise_sd: Floats, cutpoints: Floats) -> Floats:
        """Give the chance of each class, on (class, subject)."""
        below = [ndtr((cut[:, None] - linear) / noise_sd).mean(axis=0) for cut in cutpoints.T]
        return np.diff(below, axis=0, prepend=0, append=1)

    def predict(self, linear: Floats, noise_sd: Floats, cutpoints: Floats) -> Predictions:
        chances = self.class_probabilities(linear, noise_sd, cutpoints)
        mean, below = self.values @ chances, chances.cumsum(axis=0)
        lower, upper = (self.values[(below < level).sum(axis=0)] for level in (0.025, 0.975))
        return Predictions(mean, lower + 0 * mean, upper + 0 * mean)  # NaN stays NaN

    @property
    def words(self) -> Words:
        order = " < ".join(self.classes)
        numbered = ", ".join(f"{value:g}" for value in self.values)
        return Words(
            trait=f"{self.trait} ({order})",
            coding=f"{self.trait}, ordinal: {order}",
            unit="probits",
            increase=f"higher {self.trait}",
            predicted=f"the expected {self.trait}, with its classes as {numbered},",
        )


class Probit(Ordinal):
    """A trait with two classes, which are the signs of a latent normal response."""

    classifies = True
    name, link, headline = "probit", " with a probit link", ("auc", 0.5, "chance")

    @property
    def values(self) -> Floats:
        return np.arange(2.0)

    def code(self, column: pd.Series) -> Floats:
        among_rest = column.astype(object).map(as_level, na_action="ignore").isin(self.rest)
        return np.where(among_rest, 0, super().code(column))

    def latent_ratios(self, ratios: Floats, response: Floats) -> Floats:
        return latent_ratios(ratios, response.mean())

    def predict(self, linear: Floats, noise_sd: Floats, cutpoints: Floats) -> Predictions:
        probability = ndtr(linear / noise_sd)
        return Predictions(
            probability.mean(axis=0), *np.quantile(probability, [0.025, 0.975], axis=0)
        )

    def score(self, observed: Floats, predictions: Predictions, fold: Integers) -> dict[str, float]:
        return scores.of_probabilities(observed, predictions.prediction, fold)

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


LIKELIHOODS: dict[str, Callable[..., Likelihood]] = {
    each.name: each for each in (Normal, Probit, Ordinal)
}


def unordered_classes(column: pd.Series, settings: NetworkSettings) -> list[str]:
    """List a trait's classes if they have no order: it has two values, or is not numeric."""
    values = list(map(as_level, levels_of(column)))
    if settings.order or settings.likelihood in ("normal", "ordinal"):
        return []
    if len(values) > 2 and pd.api.types.is_numeric_dtype(column) and not settings.likelihood:
        return []
    return values


def choose_likelihood(column: pd.Series, settings: NetworkSettings) -> Likelihood:
    """Choose the likelihood that suits a column, or check the one that is asked for."""
    name, values, positive = (
        str(column.name),
        list(map(as_level, levels_of(column))),
        settings.positive,
    )
    if len(values) == 1:
        raise BnspError(f"The response {name} is constant: its one value or class is {values[0]}.")
    if unordered_classes(column, settings):
        return _binary(column, values, positive or values[-1])
    if positive is not None:
        raise BnspError(
            f"{named('positive')} needs classes with no order, and {name} is taken as "
            f"ordered. If its values are codes, pass {named('likelihood', 'probit')}."
        )
    if settings.order or settings.likelihood == "ordinal":
        return _ordinal(name, values, list(settings.order))
    if np.isnan(Normal(name).code(column)).any():
        raise BnspError(f"A normal likelihood needs numbers, but {name} holds {listing(values)}.")
    return Normal(name)


def _binary(column: pd.Series, values: list[str], positive: str) -> Probit:
    name = str(column.name)
    _require_few(name, values)
    if positive not in values:
        raise BnspError(f"{name} has no class {positive!r}. {suggestion(positive, values)}")
    others = [value for value in values if value != positive]
    likelihood = (
        Probit(name, [REST, positive], tuple(others))
        if others[1:]
        else Probit(name, [*others, positive])
    )
    counts = np.bincount(likelihood.class_numbers(likelihood.code(column)))
    if counts.min() < LEAST_IN_A_CLASS:
        raise BnspError(
            f"Too few subjects: class {likelihood.classes[counts.argmin()]} of {name} has "
            f"{counts.min()}, and needs {LEAST_IN_A_CLASS}."
            + (f" Leave it out with {named('where')}." if len(values) > 2 else "")
        )
    return likelihood


def _ordinal(name: str, values: list[str], order: list[str]) -> Ordinal:
    _require_few(name, values)
    if not order:
        if np.isnan(numbers := pd.to_numeric(values, errors="coerce")).any():
            raise BnspError(
                f"The classes of {name} are text: {listing(values)}. List them from the lowest "
                f"in {named('order')}."
            )
        order = [values[at] for at in np.argsort(numbers)]
    if len(set(order)) < len(order) or set(values) - set(order):
        raise BnspError(f"{named('order')} must list each class of {name} once: {listing(values)}.")
    return Ordinal(name, [each for each in order if each in values])


def _require_few(name: str, values: list[str]) -> None:
    if len(values) > MOST_CLASSES:
        raise BnspError(
            f"The response {name} would have {len(values):,} classes, and the limit is "
            f"{MOST_CLASSES}. It holds {listing(values)}."
        )


def _mixture_quantile(means: Floats, sds: Floats, level: float) -> Floats:
    """Find a quantile of a mixture of normals by bisection, which adds no Monte Carlo error."""
    low, high = (means - 2 * sds).min(axis=0), (means + 2 * sds).max(axis=0)
    for _ in range(24):
        middle = (low + high) / 2
        below = ndtr((middle - means) / sds).mean(axis=0) < level
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return (low + high) / 2
