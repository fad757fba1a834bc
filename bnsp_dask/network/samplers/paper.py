"""The model in which each edge has its own variance.

With a low-rank part it is the paper's. With none it is the Bayesian lasso, or the horseshoe.
"""

import numpy as np
from scipy.sparse.linalg import spsolve

from bnsp_dask.arrays import Floats
from bnsp_dask.network.kernels.paper.state import Data, Prior, State
from bnsp_dask.network.kernels.paper.sweep import Trace, empty_trace, run_sweeps
from bnsp_dask.network.regression import Regression
from bnsp_dask.network.samplers.model import Draws, Fits, Model, breakdown
from bnsp_dask.network.schedule import Segment
from bnsp_dask.network.settings import NetworkSettings
from bnsp_dask.network.weights import fitted_graph

_COVARIATE_SD = 5.0  # the prior's, for a latent response's intercept and standardised covariates


class PaperModel(Model):
    state_type = State

    def __init__(
        self, regression: Regression, settings: NetworkSettings, horseshoe: bool = False
    ) -> None:
        super().__init__(regression, settings)
        paper, latent = settings.preset == "paper", regression.likelihood.latent
        design, covariates, response, dof = (_latent if latent else _observed)(regression)
        response_sd = float(np.linalg.norm(response) / np.sqrt(dof))
        self.response_scale = 1.0 if paper and not settings.standardize else response_sd
        self.data = Data(
            np.ascontiguousarray(design),
            np.ascontiguousarray(covariates),
            response / self.response_scale,
            dof,
            *fitted_graph(regression.weights.fitted)[1:],
            cycle=cycle_length(len(response)) if settings.rank else 1,
        )
        self.prior = Prior(
            paper=paper,
            latent=latent,
            horseshoe=horseshoe,
            noise_scale=response_sd / self.response_scale,
            unstructured_scale=2.0,
            wishart_dof=max(10.0, settings.rank + 1.0),
        )

    def start(self, chain: int, rng: np.random.Generator) -> State:
        """Draw a start that differs between chains in its nodes, its signs and every scale."""
        nodes, edges, rank = len(self.data.edge_of), len(self.data.design), self.settings.rank
        prior = self.prior

        def scatter() -> Floats:
            return np.exp(rng.uniform(-1, 1, size=1))

        active = (rng.random(nodes) < rng.uniform(0.3, 1)).astype(np.int64)
        rate = (1.0 if prior.paper else 2.0 * edges) * scatter()
        return State(
            positions=rng.standard_normal((nodes, rank)) * active[:, None] * 0.3 * scatter(),
            active=active,
            lambdas=rng.choice([-1.0, 1.0]) * (-1.0) ** np.arange(rank),
            precision=prior.wishart_dof * np.eye(rank),
            local_variances=rng.exponential(2 / rate, size=edges),
            rate=rate,
            noise_variance=np.ones(1) if prior.latent else prior.noise_scale**2 / 2 * scatter(),
            response=self.data.response.copy(),
            rescale_step=np.ones(1),
        )

    def advance(self, state: State, segment: Segment, rng: np.random.Generator) -> Trace:
        sweeps, warmup = segment.sweeps, self.settings.warmup
        trace = empty_trace(len(sweeps), self.data, state)
        if not run_sweeps(
            self.data, self.prior, state, rng, sweeps.start, sweeps.step, warmup, trace
        ):
            raise breakdown()
        return trace

    def read(self, trace: Trace, rng: np.random.Generator) -> tuple[Draws, Fits]:
        regression, count = self.regression, self.regression.rotation.covariates
        effects, subjects = self.response_scale * trace.effects, len(regression.subjects.response)
        noise_sd = self.response_scale * np.sqrt(trace.noise_variance)
        rows = noise_sd[:, None] * rng.standard_normal((len(effects), count))
        if self.prior.latent:  # random intercepts follow
            rows = _COVARIATE_SD * np.sqrt(subjects) * trace.coefficients[:, :count]
        draws = self.effects_in_units(effects, rows) | self.latent_space(trace, trace.active == 1)
        draws |= {"noise_sd": noise_sd, "cutpoints": np.zeros((len(rows), int(self.prior.latent)))}
        fitted = effects.astype(np.float32) @ regression.rotation.design
        variances = noise_sd[:, None] ** 2 + np.where(np.arange(fitted.shape[1]) < count, np.inf, 0)
        return draws, Fits(
            fitted=fitted,
            residual=regression.rotated(regression.adjusted_response[1])[0] - fitted,
            variances=variances,
            spare_variance=noise_sd**2,
            shifts=np.zeros((len(rows), subjects)),
            outlier_scale=noise_sd,
            outlier_chance=0.0,
        )


def cycle_length(rows: int) -> int:
    """Choose how many sweeps share their local variances, as new ones cost more with `rows`."""
    return 1 if rows < 200 else 4 if rows < 1000 else 8


def _observed(regression: Regression) -> tuple[Floats, Floats, Floats, int]:
    """Give the design, no covariates, the response, and its degrees of freedom.

    One row stands for all the directions that no edge reaches. The others are turned so that the
    design is triangular, with its zeros first, where the sampler skips them.
    """
    rotation = regression.rotation
    rows, beyond = regression.rotated(regression.adjusted_response[1])
    columns = np.column_stack([rotation.design.T, rows])[rotation.covariates :]
    columns = np.asarray(np.linalg.qr(columns, mode="r"))[::-1]
    if len(columns) < rotation.dof:
        last = np.append(np.zeros(len(rotation.design)), np.linalg.norm(beyond))
        columns = np.vstack([columns, last])
    return columns[:, :-1].T, np.zeros((0, len(columns))), columns[:, -1], rotation.dof


def _latent(regression: Regression) -> tuple[Floats, Floats, Floats, int]:
    """Give the same on the subjects themselves, for two classes.

    The covariates are scaled so that their prior is standard normal, and each random intercept is
    one more of them.
    """
    rotation, (response, _, levels, nesting, ratios) = regression.rotation, regression.subjects
    count, factors = len(response), np.sqrt(1 + ratios.sum()) / levels
    axes = factors * spsolve(regression.whitening, rotation.axes.astype(np.float64)).T
    covariates = [_COVARIATE_SD * np.sqrt(count) * axes[: rotation.covariates]]
    for unit, ratio in zip((nesting.family, nesting.person), ratios, strict=True):
        if ratio:
            covariates.append(
                np.sqrt(ratio) * (np.arange(unit.max() + 1)[:, None] == unit) / levels
            )
    return rotation.design @ axes, np.vstack(covariates), 2.0 * response - 1, count
