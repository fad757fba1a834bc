"""What a study result holds."""

from bnsp_dask.analysis import ResultAttributes
from bnsp_dask.network.evaluation.study.settings import StudySettings
from bnsp_dask.storage.variables import data, label

METRICS = {
    "error": "Mean squared error of the edges' effects",
    "node_auc": "AUC of the regions' probabilities",
    "true_positive_rate": "Share of true edges selected",
    "false_positive_rate": "Share of null edges selected",
    "false_share": "False share of the selected edges",
    "relative_mspe": "Squared prediction error over the response's variance",
    "coverage": "Coverage of 95% predictive intervals",
    "interval_length": "Length of 95% predictive intervals",
    "effective_rank": "Posterior mean of the effective rank",
}
VARIABLES = (
    label("case", "case", "str", "Name of the simulated design"),
    label("repeat", "repeat", "int32", "Number of the data set"),
    label("method", "method", "str", "Way of fitting"),
    label("metric", "metric", "str", "Measure against the truth"),
    label("node", "node", "int32", "Number of the region, from 1"),
    label("rank", "rank", "int32", "Number of latent dimensions in use"),
    data("score", "case repeat method metric", "float64", "NaN where the method has no such score"),
    data("fit_converged", "case repeat method", "bool", "Whether the fit converged"),
    data("node_active", "case repeat node", "bool", "Whether the region truly matters"),
    data("node_probability", "case repeat method node", "float64", "Probability that it does"),
    data("rank_probability", "case repeat method rank", "float64", "Probability of each rank"),
)


class Attributes(ResultAttributes):
    settings: StudySettings

    @property
    def remedy(self) -> str:
        return self.settings.how_to_sample_longer
