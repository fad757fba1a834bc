"""A block of voxels' maps: the average over models, the effects, and the plain estimates."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, log_expit, logit, stdtrit

from bnsp_dask.arrays import Floats
from bnsp_dask.voxelwise.averaging import Averaging, Moments, average_models
from bnsp_dask.voxelwise.estimates import Estimates, estimate_terms
from bnsp_dask.voxelwise.local_prior import CERTAIN, LocalPrior
from bnsp_dask.voxelwise.screening import Screened
from bnsp_dask.voxelwise.sums import Regressors, Sums

_MOST_GAINED = 1.0  # in log odds


class Findings(NamedTuple):
    """What the whole map has told of a regression's terms."""

    screened: Screened
    priors: Mapping[int, LocalPrior]  # of the terms that may matter, in this block
    chances: Floats  # (term): of mattering anywhere
    voxels: int  # fitted in all blocks. Any other term is expected at one of them


def block_maps(
    regressors: Regressors,
    sums: Sums,
    averaging: Averaging,
    findings: Findings,
    rng: np.random.Generator,
) -> tuple[dict[str, Floats], dict[int, Floats]]:
    """Give a result's variables with voxels last, and the log odds by which to select voxels."""
    plain = estimate_terms(regressors, sums, findings.screened, averaging.least_subjects)
    starts, widths = regressors.term_start[:-1], regressors.widths
    maps: dict[str, Any] = {}
    log_odds = {term: prior.log_odds for term, prior in findings.priors.items()}
    if averaging.is_learned:
        moments, averaged, maps["voxel_prior"] = _learned(
            regressors, sums, averaging, findings, plain, rng
        )
        # A parent is in every model with its interaction, which is no finding of its own.
        needed = {parent for term in log_odds for parent in regressors.parents_of(term)}
        for term in log_odds.keys() - needed:
            # Nor is an effect that the average gives a term only in place of a correlated one.
            most = log_odds[term] + _MOST_GAINED
            log_odds[term] = np.minimum(logit(averaged[:, term]), most).clip(-CERTAIN, CERTAIN)
    else:
        moments = average_models(regressors, sums, averaging, rng)
    covered = len(regressors.matrix) - np.bitwise_count(sums.missing).sum(axis=1, dtype=int)
    pip, fitted = moments.inclusion[:, starts], plain.subjects > 0
    dof = np.minimum(np.repeat(plain.dof, widths, axis=1), regressors.most_dof)
    z = np.sqrt(-(plain.dof + widths / 2 - 1) * np.log1p(-plain.explained))
    maps |= {
        "pip": pip,
        "pip_error": moments.error[:, starts],
        "effect_mean": moments.mean,
        "effect_sd": np.sqrt(np.maximum(moments.square - moments.mean**2, 0)),
        **_effects_if_included(regressors, moments, plain),
        "estimate": plain.estimate,
        "standard_error": plain.standard_error,
        "dof": dof,
        "z_score": np.where((widths == 1) & (plain.estimate[:, starts] < 0), -z, z),
        "model_size": np.where(fitted, np.nansum(pip, axis=1), np.nan),
        "n_subjects": plain.subjects,
        "unfitted": np.select([fitted, covered < averaging.least_subjects], [0, 1], 2),
        **dict(zip(("acceptance", "frequency_correlation"), moments.checks.T, strict=False)),
    }
    return {name: values.T for name, values in maps.items()}, log_odds


def averaged_terms(
    regressors: Regressors, averaging: Averaging, screened: Screened, learned: Iterable[int]
) -> list[int]:
    """List the terms that the kernel sees. `auto` spares it those that matter nowhere.

    An unheld term's odds are true only beside the held ones, so it may not compete with them.
    """
    terms, held = range(len(regressors.widths)), set(screened.held_fixed.tolist())
    if not averaging.is_learned:
        return list(terms)
    if averaging.method == "auto":
        return sorted(held.intersection(learned))
    may_enter = screened.lead == terms
    may_enter[list(set(learned) - held)] = False
    return [term for term in terms if may_enter[[term, *regressors.parents_of(term)]].all()]


def _learned(
    regressors: Regressors,
    sums: Sums,
    averaging: Averaging,
    findings: Findings,
    plain: Estimates,
    rng: np.random.Generator,
) -> tuple[Moments, Floats, Floats]:
    """Give the posterior under the learned prior, and two probabilities on (voxel, term).

    One is the posterior given that the term, or its set, matters somewhere. The other is the prior.
    A term that the kernel does not see is weighed beside the held terms, under Zellner's prior if
    none was learned for it.
    """
    widths, lead, chances = regressors.widths, findings.screened.lead, findings.chances
    g = averaging.g_for(len(regressors.matrix))
    half_dof, explained = (plain.dof + widths) / 2, plain.explained
    log_odds = -half_dof * np.log1p(-explained * (g / (1 + g))) - widths / 2 * np.log1p(g)
    log_odds = np.nan_to_num(log_odds - np.log(findings.voxels), nan=-CERTAIN)
    pip, log_factors = expit(log_odds), log_odds + np.nan_to_num(half_dof * np.log1p(-explained))
    prior = np.full(pip.shape, 1 / (1 + findings.voxels))
    shrinkage, excess = np.full(pip.shape, g / (1 + g)), np.ones(pip.shape)
    for term, local in findings.priors.items():
        members, pip[:, term] = lead == term, expit(local.log_odds)
        log_factors[:, term], prior[:, members] = local.log_factor, local.probability[:, None]
        shrinkage[:, members], excess[:, members] = local.shrinkage[:, None], local.excess[:, None]
        # An interaction's odds are given its parents, so it does not pay for them again.
        for parent in regressors.parents_of(term):
            log_factors[:, term] -= log_expit(findings.priors[parent].log_odds).clip(-CERTAIN)
    effect, error = plain.estimate.copy(), np.zeros(plain.estimate.shape)
    variance = plain.standard_error**2 * np.repeat(_posterior_ratio(plain.dof), widths, axis=1)
    checks = np.full((len(pip), 2 if averaging.diagnostics else 0), np.nan)
    if terms := averaged_terms(regressors, averaging, findings.screened, findings.priors):
        (fewer, its_sums), columns = regressors.among(terms, sums), regressors.columns_of(terms)
        moments = average_models(fewer, its_sums, averaging, rng, log_factors[:, terms])
        pip[:, terms], checks = moments.inclusion[:, fewer.term_start[:-1]], moments.checks
        effect[:, columns], variance[:, columns] = _given_inclusion(moments)
        error[:, columns] = moments.error
    if not regressors.of_mean:  # which may lie hundreds of sds from zero
        effect *= np.repeat(shrinkage, widths, axis=1)
        excess *= shrinkage
    variance *= np.repeat(excess, widths, axis=1)
    shares = chances * findings.screened.set_probability
    marginal = np.where(plain.testable, pip[:, lead] * shares, np.nan)
    for child, parent in regressors.links:
        marginal[:, parent] = np.fmax(marginal[:, parent], marginal[:, child])
    inclusion = np.repeat(marginal, widths, axis=1)
    mean, square = (inclusion * np.nan_to_num(x) for x in (effect, effect**2 + variance))
    moments = Moments(inclusion, mean, square, error + 0 * inclusion, checks)
    return moments, pip, np.where(plain.testable, prior * shares, np.nan)


def _posterior_ratio(dof: Floats) -> Floats:
    """Give a posterior variance over the squared standard error, as the kernels have it."""
    return dof / np.maximum(dof - 1, 1)


def _given_inclusion(moments: Moments) -> tuple[Floats, Floats]:
    """Give an effect's mean and variance over only the models that hold its term."""
    included = np.where(moments.inclusion > 0, moments.inclusion, np.nan)
    effect = moments.mean / included
    return effect, np.maximum(moments.square / included - effect**2, 0)


def _effects_if_included(
    regressors: Regressors, moments: Moments, plain: Estimates
) -> dict[str, Floats]:
    """Give each effect with its 95% interval, in the users' units and in residual sds.

    Each model gives a Student's t, and the interval is that of one t like their mixture. With one
    column and no shrinkage it is that of least squares.
    """
    (effect, variance), widths = _given_inclusion(moments), regressors.widths
    effect[variance == 0] = np.nan  # as where the held terms determine this one
    most = np.fmax.reduce(plain.dof, axis=1, initial=2)  # the terms differ only by a few
    dofs, at = np.unique(most, return_inverse=True)
    quantiles = stdtrit(np.minimum(dofs[:, None], regressors.most_dof), 0.975)
    margin = np.sqrt(variance) * (quantiles / np.sqrt(_posterior_ratio(dofs))[:, None])[at]
    scale = regressors.steps / np.repeat(plain.residual_sd, widths, axis=1)
    return {
        "effect_if_included": effect,
        "effect_lower": effect - margin,
        "effect_upper": effect + margin,
        "standardized_effect": effect * scale,
        "standardized_lower": (effect - margin) * scale,
        "standardized_upper": (effect + margin) * scale,
    }
