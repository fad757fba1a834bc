"""Geweke's (2004) joint-distribution test of the default sampler.

A draw from the prior, with data simulated from it, is a draw from the posterior. So if every
update is right, sweeps that alternate with fresh data leave each statistic's mean where it was.
The prior, the data and the statistics are plain NumPy on the subjects, and use none of the kernels.
Each array of `states` has the chain as its first axis.
"""

import numpy as np
import pytest
from scipy import sparse, special

from bnsp_dask.network.kernels.default.state import Data, Prior, State
from bnsp_dask.network.kernels.default.sweep import empty_trace, run_sweeps
from bnsp_dask.network.kernels.default.variances import HIGHEST_LOGIT, LOWEST_LOGIT

NODES, RANK, ROUNDS, SWEEPS = 4, 2, 5, 3
NODE_A, NODE_B = (ends[:-1].copy() for ends in np.triu_indices(NODES, 1))  # one edge is absent
EDGES, SUPPORTED = len(NODE_A), np.array([True, True, True, False, True])
LOG_SCALES = np.array([1.0, -0.8, 0.3, -1.2, 0.6])
NUMERIC = Prior(
    latent=False,
    covariate_variance=np.inf,
    variance_shape=2.0,
    diffuse_shapes=(0.7, 1.2),
    inactive_shape=0.6,
    zero_odds=0.5,
    tail_dof=1.0,
    dimension_scale=1.5,
    single_scale=0.8,
    inside_shapes=(1.5, 1.0),
    outside_shapes=(0.8, 3.0),
    single_cost=0.2,
    outlier_odds=0.25,
    outlier_scale=2.0,
    most_outliers=2,
    cutpoint_sd=2.0,
)
LATENT = NUMERIC._replace(latent=True, covariate_variance=4.0, tail_dof=5.0, outlier_odds=0.0)
# The prior, the number of classes, and of subjects: five span the edges, and nine outnumber them.
CASES = {
    f"{name}, {subjects} subjects": (prior, classes, subjects)
    for name, prior, classes in (
        ("numeric", NUMERIC, 0),
        ("binary", LATENT, 2),
        ("ordinal", LATENT, 4),
    )
    for subjects in (5, 9)
}
LIMIT = 4.2  # in standard errors, for about 25 statistics


class Cohort:
    """Subjects whose noise is correlated in pairs and unequal, with an intercept."""

    def __init__(self, subjects, rng):
        pairs = np.arange(subjects)[:, None] // 2 == np.arange(subjects) // 2
        self.root = np.linalg.cholesky(0.5 * pairs + np.diag(rng.uniform(0.3, 2, subjects)))
        self.whitening = np.linalg.inv(self.root)
        self.intercept = np.linalg.qr(self.whitening @ np.ones((subjects, 1))).Q
        edges = self.whitening @ rng.standard_normal((subjects, EDGES))
        self.edges = edges - self.intercept @ (self.intercept.T @ edges)
        self.per_edge = (subjects - 1) / np.square(self.edges).sum()
        count = min(EDGES, subjects - 1)
        self.axes = np.hstack([self.intercept, np.linalg.svd(self.edges).U[:, :count]])
        design, precision = self.edges.T @ self.axes, self.whitening.T @ self.whitening
        edge_of, rows = np.full((NODES, NODES), -1), sparse.csr_array(precision)
        edge_of[NODE_A, NODE_B] = edge_of[NODE_B, NODE_A] = np.arange(EDGES)
        self.data = Data(
            design=design.astype(np.float32),
            eigenvalues=np.square(design).sum(axis=0) * self.per_edge,
            response=np.zeros(1 + count),
            covariates=1,
            node_a=NODE_A,
            node_b=NODE_B,
            edge_of=edge_of,
            log_scales=LOG_SCALES,
            supported=SUPPORTED,
            basis=(self.whitening.T @ self.axes).astype(np.float32),
            classes=np.zeros(subjects, np.int64),
            starts=rows.indptr.astype(np.int64),
            others=rows.indices.astype(np.int64),
            precisions=rows.data,
            spare=subjects - 1 - count,
            spare_squares=0.0,
            spare_slopes=np.zeros(subjects),
        )

    def simulate(self, prior, states, rng):
        """Give each chain's observed response or classes. Latent responses go into the states."""
        chains, subjects = states.shifts.shape
        share = special.expit(states.diffuse_logit)
        diffuse, noise = states.residual_variance * share, states.residual_variance * (1 - share)
        spread = np.sqrt(diffuse * self.per_edge) * rng.standard_normal((chains, EDGES))
        white = (low_rank(states) + states.singles + spread) @ self.edges.T
        white += np.sqrt(noise) * rng.standard_normal((chains, subjects))
        level = np.sqrt(prior.covariate_variance) if prior.latent else 1
        shifted = (white + rng.normal(0, level, (chains, 1)) * self.intercept.T) @ self.root.T
        if not prior.latent:
            return shifted - states.shifts
        states.shifts[:] = shifted
        return classes_of(states)

    def data_of(self, prior, observed):
        if prior.latent:
            return self.data._replace(classes=observed)
        white = self.whitening @ observed
        beyond = white - self.axes @ (rows := white @ self.axes)
        return self.data._replace(
            response=rows, spare_squares=beyond @ beyond, spare_slopes=beyond @ self.whitening
        )


def classes_of(states):
    return (states.shifts[:, :, None] > states.cutpoints[:, None, 1:]).sum(axis=2)


def low_rank(states):
    products = states.positions[:, NODE_A] * states.positions[:, NODE_B]
    return np.einsum("cer,cr->ce", products, states.lambdas) * np.exp(
        states.scale_power * LOG_SCALES
    )


def prior_draws(prior, classes, subjects, chains, rng):
    """Draw more states than are wanted, and thin them by the prior's limits and costs."""
    count, dof = 3 * chains, prior.tail_dof
    active = rng.random((count, NODES)) < rng.beta(1, prior.inactive_shape, (count, 1))
    pairs = np.maximum(special.comb(active.sum(axis=1, keepdims=True), 2), 1)
    used = rng.random((count, RANK)) < 1 / (1 + prior.zero_odds * np.arange(1, RANK + 1))
    shares = np.column_stack(
        [rng.beta(*s, count) for s in (prior.outside_shapes, prior.inside_shapes)]
    )
    chances = np.where(active[:, NODE_A] & active[:, NODE_B], shares[:, 1:], shares[:, :1])
    single = (rng.random((count, EDGES)) < chances) & SUPPORTED
    single_variance = prior.single_scale**2 * (dof + 1) / rng.chisquare(dof + 1, (count, 1))
    variance = np.divide(*rng.gamma(prior.variance_shape, size=(2, count, 1)))
    sd = np.ones((count, 1)) if prior.latent else np.sqrt(variance)
    outlier = rng.random((count, subjects)) < prior.outlier_odds / (1 + prior.outlier_odds)
    cuts = np.sort(np.abs(rng.normal(0, prior.cutpoint_sd, (count, max(classes - 2, 0)))))
    cuts = np.pad(cuts, ((0, 0), (1, 0)))
    states = State(
        positions=rng.standard_normal((count, NODES, RANK)) * active[:, :, None],
        active=active.astype(np.int64),
        lambdas=used * prior.dimension_scale * rng.standard_t(dof, used.shape) / np.sqrt(pairs),
        scale_power=rng.random((count, 1)),
        singles=single * np.sqrt(single_variance) * rng.standard_normal(single.shape),
        single_variance=single_variance,
        single_shares=shares,
        residual_variance=sd**2,
        diffuse_logit=special.logit(rng.beta(*prior.diffuse_shapes, (count, 1))),
        shifts=outlier * sd * prior.outlier_scale * rng.standard_cauchy(outlier.shape),
        cutpoints=np.pad(cuts, ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf)),
    )
    kept = rng.random(count) < np.exp(-prior.single_cost * single.sum(axis=1))
    kept &= outlier.sum(axis=1) <= prior.most_outliers
    kept &= (states.diffuse_logit[:, 0] > LOWEST_LOGIT) & (
        states.diffuse_logit[:, 0] < HIGHEST_LOGIT
    )
    return State(*(values[kept][:chains].copy() for values in states))


def statistics(cohort, prior, observed, states):
    """A row for each chain, and a column for each statistic."""
    effects, single = low_rank(states) + states.singles, states.singles != 0
    inside = (states.active[:, NODE_A] & states.active[:, NODE_B]) == 1
    shifted = states.shifts + (0 if prior.latent else observed)
    residual = shifted @ cohort.whitening.T - effects @ cohort.edges.T
    adjusted = residual - residual @ cohort.intercept @ cohort.intercept.T
    logs = np.log(np.hstack([states.residual_variance, states.single_variance]))
    share, active = special.expit(states.diffuse_logit), states.active.sum(axis=1)
    in_rows = np.log((adjusted @ cohort.axes[:, 1:]) ** 2 / states.residual_variance)
    return np.column_stack(
        [
            logs,
            np.tanh(logs / 2) ** 2,
            share,
            share**2,
            share[:, 0] * in_rows[:, -1],
            in_rows[:, [0, -1]],
            np.log(np.square(adjusted).sum(axis=1)) - logs[:, 0],
            np.log(np.abs(residual @ cohort.intercept)) * prior.latent,
            states.lambdas != 0,
            np.log1p(np.abs(states.lambdas).sum(axis=1)),
            active,
            active * np.log1p(np.abs(states.lambdas).sum(axis=1)),
            np.square(states.positions).sum(axis=1) - active[:, None],
            states.scale_power,
            states.scale_power**2,
            np.log1p(np.abs(low_rank(states)))[:, [0, 3]],
            np.tanh(effects[:, 0] * effects[:, 1] * effects[:, 3]),
            states.single_shares,
            (single & inside).sum(axis=1),
            (single & ~inside).sum(axis=1),
            np.log1p(states.singles**2 / states.single_variance).sum(axis=1),
            (states.shifts != 0).sum(axis=1),
            np.log1p(states.shifts**2 / states.residual_variance).sum(axis=1),
            states.cutpoints[:, 2:-1],
            (classes_of(states) == observed).mean(axis=1) * prior.latent,
        ]
    )


def largest_drift(case, chains, **believed):
    prior, classes, subjects = CASES[case]
    rng, no_heat = np.random.default_rng(0), np.zeros(1)
    cohort, states = Cohort(subjects, rng), prior_draws(prior, classes, subjects, chains, rng)
    each = [State(*values) for values in zip(*states, strict=True)]  # as views
    trace, wrong = empty_trace(1, cohort.data, each[0]), prior._replace(**believed)
    before = statistics(cohort, prior, cohort.simulate(prior, states, rng), states)
    for _ in range(ROUNDS):
        observed = cohort.simulate(prior, states, rng)
        for state, seen in zip(each, observed, strict=True):
            assert run_sweeps(
                cohort.data_of(prior, seen), wrong, state, rng, SWEEPS, no_heat, trace
            )
    drifts = statistics(cohort, prior, observed, states) - before
    errors = np.std(drifts, axis=0) / np.sqrt(len(drifts))
    return np.abs(np.mean(drifts, axis=0) / (errors + 1e-12)).max()


@pytest.mark.parametrize("chains", [2000, pytest.param(30_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", CASES)
def test_the_sampler_keeps_the_joint_distribution(case, chains):
    assert largest_drift(case, chains) < LIMIT


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "fault"),
    [
        ("numeric, 9 subjects", {"dimension_scale": 2.0}),
        ("numeric, 9 subjects", {"single_cost": 0.0}),
        ("numeric, 5 subjects", {"outlier_scale": 3.0}),
        ("numeric, 5 subjects", {"inactive_shape": 0.75}),
        ("binary, 5 subjects", {"covariate_variance": 6.0}),
        ("binary, 9 subjects", {"diffuse_shapes": (0.7, 1.5)}),
        ("ordinal, 9 subjects", {"cutpoint_sd": 2.4}),
    ],
)
def test_a_conditional_with_a_wrong_constant_is_caught(case, fault):
    assert largest_drift(case, 5000, **fault) > LIMIT
