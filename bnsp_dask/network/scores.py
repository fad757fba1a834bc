"""Scores of predictions. They are quick, since intervals need each a thousand times."""

from typing import NamedTuple

import numpy as np
from scipy import special, stats

from bnsp_dask.arrays import Floats, Integers

_SURE = np.finfo(float).eps  # how near a probability may come to 0 or 1


class Metric(NamedTuple):
    title: str
    better: int  # 1 if higher is, -1 if lower is, and 0 if neither
    mark: float | None = None  # its value by chance or, if neither is better, the right one


METRICS = {
    "r2": Metric("R²", 1, 0),
    "mspe": Metric("Mean squared error", -1),
    "coverage": Metric("Coverage", 0, 0.95),
    "interval_length": Metric("Interval length", -1),
    "pearson": Metric("Pearson's r", 1, 0),
    "spearman": Metric("Spearman's rho", 1, 0),
    "auc": Metric("AUC", 1, 0.5),
    "accuracy": Metric("Accuracy", 1),
    "log_loss": Metric("Log loss", -1),
    "brier": Metric("Brier score", -1),
    "calibration_slope": Metric("Calibration slope", 0, 1),
}


# These set subjects against each other, and only those of one fold. Across folds they are biased
# down, since the higher a fold's own trait, the lower that of the subjects who train for it.
COMPARING = ("pearson", "spearman", "auc", "calibration_slope")


def varies_within(observed: Floats, fold: Integers) -> bool:
    """Say whether most subjects can be compared with another of their fold."""
    varies = np.bincount(fold, np.abs(_within(observed, fold))) > 0
    return bool(varies[fold].mean() >= 0.5)


def of_numbers(
    observed: Floats, predicted: Floats, lower: Floats, upper: Floats, fold: Integers
) -> dict[str, float]:
    """Score a numeric trait's predictions and their 95% intervals."""
    error, variance = float(np.mean((predicted - observed) ** 2)), float(observed.var())
    covered = (lower <= observed) & (observed <= upper)
    fold = fold if varies_within(observed, fold) else 0 * fold
    ranks = (_within(stats.rankdata(each), fold) for each in (observed, predicted))
    trait, guess = _within(observed, fold), _within(predicted, fold)
    return {
        "r2": 1 - error / variance if variance else np.nan,
        "mspe": error,
        "coverage": float(np.mean(np.where(np.isnan(lower), np.nan, covered))),
        "interval_length": float(np.mean(upper - lower)),
        "pearson": _correlation(trait, guess),
        "spearman": _correlation(*ranks),
        "calibration_slope": float(trait @ guess / (guess @ guess or np.nan)),
    }


def of_probabilities(observed: Floats, predicted: Floats, fold: Integers) -> dict[str, float]:
    """Score the predicted probabilities of a trait of zeros and ones."""
    capped = np.clip(predicted, _SURE, 1 - _SURE)
    fold = fold if varies_within(observed, fold) else 0 * fold
    return {
        "auc": _auc(observed, predicted, fold),
        "accuracy": float(np.mean((predicted > 0.5) == observed)),
        "log_loss": float(-np.log(np.where(observed == 1, capped, 1 - capped)).mean()),
        "brier": float(np.mean((predicted - observed) ** 2)),
        "calibration_slope": _logistic_slope(observed, _within(special.logit(capped), fold)),
    }


def _within(values: Floats, fold: Integers) -> Floats:
    """Take each fold's mean away, and what rounding leaves of a constant."""
    left: Floats = values - np.bincount(fold, values)[fold] / np.bincount(fold)[fold]
    return np.where(np.abs(left) <= 1e-12 * np.abs(values).max(), 0, left)


def _auc(observed: Floats, predicted: Floats, fold: Integers) -> float:
    """Give the chance that a case ranks above a control of the same fold."""
    cases, sizes = np.bincount(fold, observed), np.bincount(fold)
    if not (pairs := cases @ (sizes - cases)):
        return np.nan
    ranks = stats.rankdata(stats.rankdata(predicted) + fold * len(fold))
    ranks -= (np.cumsum(sizes) - sizes)[fold]
    return float((ranks @ observed - cases @ (cases + 1) / 2) / pairs)


def _correlation(first: Floats, second: Floats) -> float:
    return float(first @ second / (np.sqrt((first @ first) * (second @ second)) or np.nan))


def _logistic_slope(observed: Floats, logits: Floats) -> float:
    """Regress the classes on the predicted logits, by Newton's steps. NaN if they are separated."""
    cases, controls = logits[observed == 1], logits[observed == 0]
    if not (len(cases) and len(controls)):
        return np.nan
    if min(cases.max() - controls.min(), controls.max() - cases.min()) <= 1e-9:
        return np.nan
    columns, estimate = np.array([np.ones(len(logits)), logits - logits.mean()]), np.zeros(2)
    for _ in range(25):
        chance = special.expit(estimate @ columns)
        information = columns * (chance * (1 - chance)) @ columns.T
        step = np.linalg.lstsq(information, columns @ (observed - chance))[0]
        estimate += step
        if np.abs(step).max() < 1e-8:
            break
    return float(estimate[1])
