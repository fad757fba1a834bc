"""What a validation result holds."""

from bnsp_dask.network.evaluation.validation.settings import ValidationSettings
from bnsp_dask.network.variables import TraitAttributes
from bnsp_dask.storage.variables import data, label

VARIABLES = (
    label("method", "method", "str", "Way of predicting"),
    label("repeat", "repeat", "int32", "Number of the split into folds"),
    label("subject", "subject", "str", "Participant id"),
    label("metric", "metric", "str", "Measure of the predictions"),
    data("observed", "subject", "float64", "The response; 1 for a binary trait's positive class"),
    data("fold", "repeat subject", "int32", "The fold in which the subject was tested"),
    data(
        "prediction",
        "method repeat subject",
        "float64",
        "Mean, or probability of the positive class",
    ),
    data(
        "lower",
        "method repeat subject",
        "float64",
        "Lower end of the 95% interval, if there is one",
    ),
    data(
        "upper",
        "method repeat subject",
        "float64",
        "Upper end of the 95% interval, if there is one",
    ),
    data("score", "method metric", "float64", "Averaged over repeats"),
    data("unconverged_folds", "method", "int32", "Number of fits that did not converge"),
)


class Attributes(TraitAttributes):
    settings: ValidationSettings
