"""The one table of variables. It drives empty stores, their checking, and the specification."""

from typing import Literal, NamedTuple

FORMAT_VERSION = 1

Kind = Literal[
    "connectome cohort",
    "image cohort",
    "table cohort",
    "network result",
    "voxelwise result",
    "validation result",
    "study result",
]

PARTICIPANTS = "participants"
POSTERIOR = "posterior"
UNLABELLED = "unlabelled"

# Fixed by the data, never by the cluster. Other dimensions are not split.
CHUNKS = {"subject": 256, "voxel": 4096, "edge": 512, "term": 1, "coefficient": 1, "chain": 1}
# Each term's is written whole by one task, so these have long chunks, and few files.
WHOLE_MAPS = ("qvalue", "significant", "cluster", "z_score")


class Variable(NamedTuple):
    path: str
    dims: tuple[str, ...]
    dtype: str
    meaning: str
    coordinate: bool = False
    optional: bool = False

    @property
    def group(self) -> str:
        return self.path.rpartition("/")[0]

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


def _data(path: str, dims: str, dtype: str, meaning: str, optional: bool = False) -> Variable:
    return Variable(path, tuple(dims.split()), dtype, meaning, optional=optional)


def _label(path: str, dim: str, dtype: str, meaning: str, optional: bool = False) -> Variable:
    return Variable(path, (dim,), dtype, meaning, coordinate=True, optional=optional)


_SUBJECTS = (
    _label("subject", "subject", "str", "Participant id, sorted within each ingest"),
    _label("participants/subject", "subject", "str", "Participant id, as in the root group"),
)
_GRAPH = (
    _label("node", "node", "str", "Region name"),
    _label("lobe", "node", "str", "Lobe of the region", optional=True),
    *(_label(a, "node", "float64", f"Centre of the region, {a} in mm", True) for a in "xyz"),
    _label("edge", "edge", "str", "The two regions, as a--b; upper triangle, row by row"),
    _label("node_a", "edge", "str", "The edge's earlier region"),
    _label("node_b", "edge", "str", "The edge's later region"),
)
_GRID = (
    *(_label(a, "voxel", "int32", f"Index {a} of the voxel in the image, from 0") for a in "ijk"),
    *(_label(a, "voxel", "float64", f"Centre of the voxel, {a} in mm (RAS)") for a in "xyz"),
    _label("region", "voxel", "str", f"Atlas region, or {UNLABELLED}", optional=True),
)
_FEATURE = _label("feature", "voxel", "str", "Column of a table of features")

_NETWORK = (
    _data("node_probability", "node", "float64", "Probability that the region is influential"),
    _data("node_selected", "node", "bool", "Whether that probability is above one half"),
    _data(
        "edge_mean",
        "edge",
        "float64",
        "Mean effect, in response units or probits per unit of weight",
    ),
    _data("edge_sd", "edge", "float64", "Standard deviation of the effect"),
    _data("edge_lower", "edge", "float64", "2.5% quantile of the effect"),
    _data("edge_upper", "edge", "float64", "97.5% quantile of the effect"),
    _data("edge_qvalue", "edge", "float64", "Least false discovery rate that selects the edge"),
    _data("edge_selected", "edge", "bool", "Whether the q-value is within the chosen rate"),
    _data("edge_rhat", "edge", "float64", "Rank-normalised split R-hat of the effect"),
    _data("edge_ess", "edge", "float64", "Bulk effective sample size of the effect"),
    _data("weight_floor", "edge", "float64", "Least weight that a prediction takes as it is"),
    _data("weight_ceiling", "edge", "float64", "Greatest weight that a prediction takes as it is"),
    _label("rank", "rank", "int32", "Number of latent dimensions in use"),
    _data("rank_probability", "rank", "float64", "Probability of each effective rank"),
    _label("dimension", "dimension", "int32", "Latent dimension, from the strongest"),
    _label(
        "dimension_sign", "dimension", "int8", "1 if like positions raise an edge's effect, else -1"
    ),
    _data(
        "latent_position",
        "node dimension",
        "float64",
        "Mean aligned position, in standardised units",
    ),
    _data("latent_position_sd", "node dimension", "float64", "Standard deviation of that position"),
    _label("posterior/chain", "chain", "int32", "Chain number"),
    _label("posterior/draw", "draw", "int32", "Draw number, after thinning"),
    _label("posterior/node", "node", "str", "Region name"),
    _label("posterior/edge", "edge", "str", "The two regions, as in the root group"),
    _label("posterior/covariate", "covariate", "str", "Adjustment column", optional=True),
    _data("posterior/edge_effect", "chain draw edge", "float32", "Effect of the edge"),
    _data("posterior/node_active", "chain draw node", "int8", "1 if the region has a position"),
    _data("posterior/intercept", "chain draw", "float64", "Response when all else is zero"),
    _data(
        "posterior/adjustment_effect",
        "chain draw covariate",
        "float64",
        "Effect of the adjustment column, in response units per unit of it",
        optional=True,
    ),
    _data(
        "posterior/noise_sd",
        "chain draw",
        "float64",
        "Noise sd of a numeric trait, in its units",
        optional=True,
    ),
    _data("posterior/effective_rank", "chain draw", "int8", "Latent dimensions in use"),
)
POOLING = (
    _data("z_score", "term voxel", "float32", "The voxel's own evidence in the pooled test", True),
)
DIAGNOSTICS = (
    _data("acceptance", "voxel", "float32", "Share of the chain's proposals that it took", True),
    _data(
        "frequency_correlation",
        "voxel",
        "float32",
        "Of visits with posterior weights, over the 500 best models visited",
        True,
    ),
)
COMPARISON = (
    _label("model", "model", "str", "The average over models, or the one with all terms", True),
    _label("test_share", "test_share", "float64", "Share of the subjects held out", True),
    _data("dic", "model voxel", "float64", "Approximate deviance information criterion", True),
    _data("bic", "model voxel", "float64", "Bayesian information criterion", True),
    _data(
        "lps", "model test_share voxel", "float64", "Minus the mean log predictive density", True
    ),
    _data("full_effect_mean", "coefficient voxel", "float64", "Effect in the full model", True),
    _data(
        "full_significant",
        "coefficient voxel",
        "bool",
        "Whether its 95% interval excludes zero",
        True,
    ),
)
_VOXELWISE = (
    _label("term", "term", "str", "Covariate that may enter the model"),
    _label("coefficient", "coefficient", "str", "A numeric term, or a level as term[level]"),
    _label("term_of", "coefficient", "str", "The term that the coefficient belongs to"),
    _label("other_coefficient", "other_coefficient", "str", "The coefficients once more"),
    _data(
        "design_correlation",
        "coefficient other_coefficient",
        "float64",
        "Correlation of two columns of the design, after adjustment",
    ),
    _data("prior_probability", "term", "float64", "Prior inclusion probability, learned or given"),
    _data("pip", "term voxel", "float64", "Posterior inclusion probability"),
    _data("pip_error", "term voxel", "float32", "Monte Carlo standard error of pip; 0 if exact"),
    _data("qvalue", "term voxel", "float64", "Least false discovery rate that selects the voxel"),
    _data("significant", "term voxel", "bool", "Whether the q-value is within the chosen rate"),
    _data("cluster", "term voxel", "int32", "Cluster number, from the largest; 0 if in none"),
    _data(
        "effect_mean",
        "coefficient voxel",
        "float64",
        "Model-averaged effect, in image units per unit of the covariate",
    ),
    _data("effect_sd", "coefficient voxel", "float64", "Standard deviation of that effect"),
    _data("model_size", "voxel", "float64", "Mean number of terms in the model"),
    _data("n_subjects", "voxel", "int32", "Subjects fitted at the voxel; 0 if it was not fitted"),
)
_VALIDATION = (
    _label("method", "method", "str", "Way of predicting"),
    _label("repeat", "repeat", "int32", "Number of the split into folds"),
    _label("subject", "subject", "str", "Participant id"),
    _label("metric", "metric", "str", "Measure of the predictions"),
    _data("observed", "subject", "float64", "The response; 1 for a binary trait's positive class"),
    _data("fold", "repeat subject", "int32", "The fold in which the subject was tested"),
    _data(
        "prediction",
        "method repeat subject",
        "float64",
        "Mean, or probability of the positive class",
    ),
    _data(
        "lower",
        "method repeat subject",
        "float64",
        "Lower end of the 95% interval, if there is one",
    ),
    _data(
        "upper",
        "method repeat subject",
        "float64",
        "Upper end of the 95% interval, if there is one",
    ),
    _data("score", "method metric", "float64", "Averaged over repeats"),
    _data("unconverged_folds", "method", "int32", "Number of fits that did not converge"),
)
_STUDY = (
    _label("case", "case", "str", "Name of the simulated design"),
    _label("repeat", "repeat", "int32", "Number of the data set"),
    _label("method", "method", "str", "Way of fitting"),
    _label("metric", "metric", "str", "Measure against the truth"),
    _label("node", "node", "int32", "Number of the region, from 1"),
    _label("rank", "rank", "int32", "Number of latent dimensions in use"),
    _data(
        "score", "case repeat method metric", "float64", "NaN where the method has no such score"
    ),
    _data("fit_converged", "case repeat method", "bool", "Whether the fit converged"),
    _data("node_active", "case repeat node", "bool", "Whether the region truly matters"),
    _data("node_probability", "case repeat method node", "float64", "Probability that it does"),
    _data("rank_probability", "case repeat method rank", "float64", "Probability of each rank"),
)

VARIABLES: dict[Kind, tuple[Variable, ...]] = {
    "connectome cohort": (
        *_SUBJECTS,
        *_GRAPH,
        _data("weight", "subject edge", "float64", "Connection weight as read; NaN if missing"),
    ),
    "image cohort": (
        *_SUBJECTS,
        *_GRID,
        _data("value", "subject voxel", "float32", "Image value as read; NaN if missing"),
    ),
    "table cohort": (
        *_SUBJECTS,
        _FEATURE,
        _data("value", "subject voxel", "float32", "Feature value as read; NaN if missing"),
    ),
    "network result": (*_GRAPH, *_NETWORK),
    "voxelwise result": (
        *(entry._replace(optional=True) for entry in (*_GRID, _FEATURE)),
        *_VOXELWISE,
        *POOLING,
        *DIAGNOSTICS,
        *COMPARISON,
    ),
    "validation result": _VALIDATION,
    "study result": _STUDY,
}


def is_cohort(kind: Kind) -> bool:
    return kind.endswith("cohort")


def variable(kind: Kind, path: str) -> Variable:
    return next(entry for entry in VARIABLES[kind] if entry.path == path)


def chunk_count(dim: str, size: int) -> int:
    return -(-size // CHUNKS[dim])


def chunk_slice(dim: str, number: int) -> slice:
    return slice(number * CHUNKS[dim], (number + 1) * CHUNKS[dim])
