"""Finding where to start a chain of the default model, whose posterior can have several modes.

Faced at once with a sharp likelihood, a chain can lock in the wrong regions, or dimensions that
cancel. So each chain anneals several starts of its own, and goes on from the best. The chains do
not compare notes, so that their agreement still means something.
"""

import numpy as np
from scipy import special

from bnsp_dask.network.kernels.default.state import Data, Prior, State
from bnsp_dask.network.kernels.default.sweep import empty_trace, run_sweeps
from bnsp_dask.network.samplers.model import breakdown
from bnsp_dask.network.settings import NetworkSettings

# The variance that annealing adds to the noise, in that of the response.
_HEATS = np.concatenate([np.geomspace(1, 1e-3, 21), np.zeros(4)])
# The kinds of start: about how many regions are active, and the scale power.
_KINDS = ((10, 0.1), (60, 0.9), (10, 0.9), (60, 0.1))
_CHEAP = 10**6  # a design of up to this many numbers gets all the kinds, and a larger one two


def find_start(
    data: Data,
    prior: Prior,
    settings: NetworkSettings,
    classes: int,
    chain: int,
    rng: np.random.Generator,
) -> State:
    """Anneal starts of several kinds, each for as long as the warm-up, and give the best."""
    count = len(_KINDS) if data.design.size <= _CHEAP else 2
    kinds = [_KINDS[(chain + number) % len(_KINDS)] for number in range(count)]
    starts = [_dispersed(data, prior, settings.rank, classes, *kind, rng) for kind in kinds]
    if prior.latent:  # classes say too little for the likelihood to be sharp
        return starts[0]
    for state in starts:
        trace, thin = empty_trace(len(_HEATS), data, state), settings.warmup // len(_HEATS)
        if not run_sweeps(data, prior, state, rng, thin, _HEATS, trace):
            raise breakdown()
    return max(starts, key=lambda state: _log_evidence(data, prior, state))


def _dispersed(
    data: Data,
    prior: Prior,
    rank: int,
    classes: int,
    regions: int,
    scale_power: float,
    rng: np.random.Generator,
) -> State:
    nodes, edges = len(data.edge_of), len(data.design)
    active = (rng.random(nodes) < regions / nodes).astype(np.int64)
    width = 3 / classes if classes else 0.0  # of a class, on the latent scale
    return State(
        positions=rng.standard_normal((nodes, rank)) * active[:, None],
        active=active,
        lambdas=rng.choice([-0.2, 0.2]) * (-1.0) ** np.arange(rank) / max(active.sum(), 1),
        scale_power=np.array([scale_power]),
        singles=np.zeros(edges),
        single_variance=np.array([prior.single_scale**2]),
        single_shares=np.array([0.5 / (1 + edges), 0.05]),
        residual_variance=np.ones(1),
        diffuse_logit=rng.uniform(-2, 1, 1),
        shifts=(data.classes - 0.5) * width,
        cutpoints=np.concatenate([[-np.inf], np.arange(classes - 1) * width, [np.inf]]),
    )


def _log_evidence(data: Data, prior: Prior, state: State) -> float:
    """Weigh a state's mode roughly: its fit, less the cost of its choices and of its parameters.

    As in the Bayesian information criterion, a parameter costs half the log of its information
    times its variance.
    """
    dof, active = len(data.basis) - data.covariates, state.active.sum()
    variance, diffuse = state.residual_variance[0], special.expit(state.diffuse_logit[0])
    logs = np.log(1 - diffuse + diffuse * data.eigenvalues[data.covariates :]).sum()
    evidence = -(dof * np.log(variance) + logs + data.spare * np.log1p(-diffuse)) / 2
    singles, outliers = (each[each != 0] for each in (state.singles, state.shifts))
    sizes = np.concatenate(
        [dof * singles**2, np.repeat(dof * active * state.lambdas**2, active), outliers**2]
    )
    evidence -= np.log1p(sizes / variance).sum() / 2
    evidence += len(outliers) * np.log(prior.outlier_odds) - len(singles) * prior.single_cost
    inside = (state.active[data.node_a] & state.active[data.node_b]).astype(bool)
    for chosen in (state.active, state.singles[inside], state.singles[~inside]):
        some = np.count_nonzero(chosen)
        evidence += special.betaln(1 + some, 1 + len(chosen) - some)
    return float(evidence)
