"""The tasks of a cross-validation: testing a fold, scoring a method, and permuting."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.execution.seeds import generator
from bnsp_dask.network.association import exchanges
from bnsp_dask.network.evaluation.competitors import COMPETITORS
from bnsp_dask.network.evaluation.folds import Outcome, split_off
from bnsp_dask.network.evaluation.validation.settings import ValidationSettings
from bnsp_dask.network.likelihoods import Likelihood, Predictions
from bnsp_dask.network.regression import Sample
from bnsp_dask.network.trait import load_sample
from bnsp_dask.network.weights import Weights
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.opening import Published

RESAMPLES = 1000
# A permutation test is exact for any way of predicting, so its chains need not converge.
_SHORT_CHAINS = {"chains": 2, "warmup": 200, "draws": 200}


@dataclass(frozen=True)
class ValidationTasks:
    cohort: Published
    draft: Draft
    settings: ValidationSettings
    likelihood: Likelihood
    shape: tuple[int, int, int]  # the numbers of methods, repeats and folds

    def test_fold(self, task: int) -> None:
        method, repeat, fold = map(int, np.unravel_index(task, self.shape))
        sample = load_sample(self.draft, self.cohort, self.likelihood)
        outcome = self._predict(sample, self.settings, method, repeat, fold)
        self.draft.save(
            f"predictions/{task}", {"values": outcome.predictions, "converged": outcome.converged}
        )

    def score(self, method: int) -> None:
        """Gather a method's predictions, and score them: as they are, and then resampled."""
        folds = self.draft.load("folds")
        assigned, observed, units = folds["fold"], folds["response"], folds["units"]
        values, unconverged = np.empty((len(assigned), 3, len(observed))), 0
        for repeat, fold in np.ndindex(self.shape[1:]):
            task = np.ravel_multi_index((method, repeat, fold), self.shape)
            saved = self.draft.load(f"predictions/{task}")
            values[repeat][:, assigned[repeat] == fold] = saved["values"]
            unconverged += not saved["converged"]
        rng = generator(self.settings.seed, "resampling")  # the same for all methods
        everyone, count = np.arange(len(observed)), units.max() + 1
        resamples = (
            np.repeat(everyone, rng.multinomial(count, np.full(count, 1 / count))[units])
            for _ in range(RESAMPLES)
        )
        scores = pd.DataFrame(
            self.likelihood.score(observed[rows], Predictions(*predicted[:, rows]), fold[rows])
            for rows in (everyone, *resamples)
            for predicted, fold in zip(values, assigned, strict=True)
        )
        self.draft.save(
            f"scores/{method}",
            {
                "predictions": values,
                "metrics": list(scores),
                "scores": scores.groupby(scores.index // len(assigned)).mean().to_numpy(),
                "unconverged": unconverged,
            },
        )

    def permute(self, task: int) -> None:
        """Score one method on the first repeat's folds. Permutation 0 changes nothing."""
        permutation, method = divmod(task, self.shape[0])
        sample = load_sample(self.draft, self.cohort, self.likelihood)
        if permutation:
            assert sample.nesting is not None
            rng = generator(self.settings.seed, "permutation", permutation)
            sample = _permuted(sample, next(exchanges(sample.nesting, sample.adjustment, rng, 1)))
        settings = self.settings.model_copy(update=_SHORT_CHAINS)
        assigned = self.draft.load("folds")["fold"][0]
        values = np.empty((3, len(assigned)))
        for fold in range(self.shape[2]):
            values[:, assigned == fold] = self._predict(
                sample, settings, method, 0, fold
            ).predictions
        scores = self.likelihood.score(sample.response, Predictions(*values), assigned)
        self.draft.save(f"permuted/{task}", {"score": scores[self.likelihood.headline[0]]})

    def _predict(
        self, sample: Sample, settings: ValidationSettings, method: int, repeat: int, fold: int
    ) -> Outcome:
        assert sample.nesting is not None
        tested = self.draft.load("folds")["fold"][repeat] == fold
        coded = sample._replace(**self.draft.load(f"adjustment/{repeat}-{fold}"))
        stream = (settings.seed, "fold", repeat, fold)
        seeded = settings.model_copy(update={"seed": int(generator(*stream).integers(2**62))})
        split = split_off(coded, sample.nesting.family, tested)
        return COMPETITORS[settings.methods[method]].fit(split, seeded, generator(*stream))


def _permuted(sample: Sample, order: Integers) -> Sample:
    """Give each subject another's connectome, but for the part that their covariates explain."""
    known, weights = Weights.of(sample.weights), sample.weights[order]
    centred: Floats = sample.adjustment - sample.adjustment.mean(axis=0)
    slopes = np.linalg.lstsq(centred, known.impute(sample.weights))[0]
    weights[:, known.fitted] += (centred - centred[order]) @ slopes
    return sample._replace(
        weights=weights, kept=None if sample.kept is None else sample.kept[order]
    )
