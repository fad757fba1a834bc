"""What a validation result holds."""

from bnsp_dask.design.attributes import PARTICIPANT_VARIABLES
from bnsp_dask.network.evaluation.validation.settings import ValidationSettings
from bnsp_dask.network.variables import TraitAttributes
from bnsp_dask.storage.variables import Variable, data, label


def _interval(name: str) -> tuple[Variable, ...]:
    return tuple(
        data(f"{name}_{end}", "method metric", f"The {end} end of its 95% interval", optional=True)
        for end in ("lower", "upper")
    )


VARIABLES = (
    label("method", "method", "Way of predicting"),
    label("repeat", "repeat", "Number of the split into folds", "int32"),
    label("subject", "subject", "Participant id"),
    label("metric", "metric", "Measure of the predictions"),
    data("observed", "subject", "The response; 1 for a binary trait's positive class"),
    data("fold", "repeat subject", "The fold in which the subject was tested", "int32"),
    data("prediction", "method repeat subject", "Mean, or probability of the positive class"),
    data("lower", "method repeat subject", "Lower end of the 95% interval, if there is one"),
    data("upper", "method repeat subject", "Upper end of the 95% interval, if there is one"),
    data("score", "method metric", "Averaged over repeats"),
    *_interval("score"),
    data("gain", "method metric", "By how much the method in gain_of is better", optional=True),
    *_interval("gain"),
    data("permutation_p", "method", "Of R² or AUC, if permutations were asked for", optional=True),
    data("unconverged_folds", "method", "Number of fits that did not converge", "int32"),
    *PARTICIPANT_VARIABLES,
)


class Attributes(TraitAttributes):
    settings: ValidationSettings
    gain_of: str | None = None  # format 1 has no gains

    @property
    def kept_together(self) -> str | None:
        """The column, or the word, for what no fold splits."""
        if self.groups is None:  # format 1
            return self.settings.groups
        return self.grouped_by or ("person" if self.dependence else None)
