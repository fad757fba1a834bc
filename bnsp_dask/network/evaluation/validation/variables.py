"""What a validation result holds."""

from bnsp_dask.design.attributes import PARTICIPANT_VARIABLES
from bnsp_dask.network.evaluation.validation.settings import ValidationSettings
from bnsp_dask.network.variables import TraitAttributes
from bnsp_dask.storage.variables import data, label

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
    data("unconverged_folds", "method", "Number of fits that did not converge", "int32"),
    *PARTICIPANT_VARIABLES,
)


class Attributes(TraitAttributes):
    settings: ValidationSettings

    @property
    def kept_together(self) -> str | None:
        """The column, or the word, for what no fold splits."""
        if self.groups is None:  # format 1
            return self.settings.groups
        return self.grouped_by or ("person" if self.dependence else None)
