"""Pictures of results. Each takes a result or its path, and returns a matplotlib figure."""

from bnsp_dask.plots.edges import connectome, edge_intervals, edge_matrix
from bnsp_dask.plots.features import profiles
from bnsp_dask.plots.montage import slices
from bnsp_dask.plots.network import effective_rank, latent_positions, node_probabilities, traces
from bnsp_dask.plots.study import study_nodes, study_ranks, study_scores
from bnsp_dask.plots.terms import design_correlations, model_fit, model_size, term_summary
from bnsp_dask.plots.validation import predictions, roc_curves, scores

__all__ = [
    "connectome",
    "design_correlations",
    "edge_intervals",
    "edge_matrix",
    "effective_rank",
    "latent_positions",
    "model_fit",
    "model_size",
    "node_probabilities",
    "predictions",
    "profiles",
    "roc_curves",
    "scores",
    "slices",
    "study_nodes",
    "study_ranks",
    "study_scores",
    "term_summary",
    "traces",
]
