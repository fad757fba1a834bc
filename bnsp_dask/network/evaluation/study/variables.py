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
    label("case", "case", "Name of the simulated design"),
    label("repeat", "repeat", "Number of the data set", "int32"),
    label("method", "method", "Way of fitting"),
    label("metric", "metric", "Measure against the truth"),
    label("node", "node", "Number of the region, from 1", "int32"),
    label("rank", "rank", "Number of latent dimensions in use", "int32"),
    data("score", "case repeat method metric", "NaN where the method has no such score"),
    data("fit_converged", "case repeat method", "Whether the fit converged", "bool"),
    data("node_active", "case repeat node", "Whether the region truly matters", "bool"),
    data("node_probability", "case repeat method node", "Probability that it does"),
    data("rank_probability", "case repeat method rank", "Probability of each rank"),
)


class Attributes(ResultAttributes):
    settings: StudySettings

    @property
    def remedy(self) -> str:
        return self.settings.how_to_sample_longer
