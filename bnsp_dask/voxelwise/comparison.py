"""Model averaging against the full model, as in sections S2 to S4 of Azadeh et al. (2016)."""

import numpy as np
from scipy import special

from bnsp_dask.arrays import Floats, Mask
from bnsp_dask.voxelwise.averaging import Averaging, make_problem
from bnsp_dask.voxelwise.kernels.scoring import (
    COLUMNS,
    DENSITIES,
    LOG_EVIDENCE,
    HeldOut,
    score_models,
)
from bnsp_dask.voxelwise.sums import Group, Regressors, fittable_groups, sum_over_subjects

MODELS = ("averaged", "full")
TEST_SHARES = (0.33, 0.25, 0.2, 0.1)


def draw_splits(subjects: int, rng: np.random.Generator) -> Mask:
    """Draw the subjects to hold out at each test share, as masks on (split, subject)."""
    return np.array(
        [rng.permutation(subjects) < max(round(share * subjects), 1) for share in TEST_SHARES]
    )


def compare_with_full(
    regressors: Regressors,
    values: Floats,
    splits: Mask,
    averaging: Averaging,
    rng: np.random.Generator,
) -> dict[str, Floats]:
    """Score the averaged and the full model, giving a result's variables with voxels last.

    Voxels that lack a subject get NaN.
    """
    subjects, voxels = values.shape
    values = np.where(np.isnan(values).any(axis=0), np.nan, values)
    dic, bic = np.full((2, len(MODELS), voxels), np.nan)
    mean, sd = np.full((2, len(regressors.lengths), voxels), np.nan)
    for group in fittable_groups(regressors, sum_over_subjects(regressors, values), subjects):
        nobody = HeldOut(np.zeros((0, len(mean))), np.zeros(0), np.zeros((len(group.voxels), 0)))
        scores = _score(regressors, group, nobody, averaging, rng)
        deviance = -2 * (scores[..., LOG_EVIDENCE] - group.dof * np.log(group.value_lengths))
        dic[:, group.voxels] = deviance + (scores[..., COLUMNS] + 1) * 2
        bic[:, group.voxels] = deviance + (scores[..., COLUMNS] + 1) * np.log(subjects)
        mean[:, group.voxels], sd[:, group.voxels] = _full_effects(regressors, group, averaging)
    dof = subjects - regressors.nuisance
    lps = [predictive_scores(regressors, values, tested, averaging, rng) for tested in splits]
    return {
        "dic": dic,
        "bic": bic,
        "lps": np.stack(lps, axis=1),
        "full_effect_mean": mean,
        "full_significant": np.abs(mean) > sd * np.sqrt(1 - 2 / dof) * special.stdtrit(dof, 0.975),
    }


def predictive_scores(
    regressors: Regressors,
    values: Floats,
    tested: Mask,
    averaging: Averaging,
    rng: np.random.Generator,
) -> Floats:
    """Minus the mean log predictive density of the tested subjects, on (model, voxel)."""
    sums = sum_over_subjects(regressors, np.where(tested[:, None], np.nan, values))
    lps = np.full((len(MODELS), values.shape[1]), np.nan)
    for group in fittable_groups(regressors, sums, int((~tested).sum())):
        basis = regressors.basis[tested] @ group.root
        columns = regressors.columns[tested] - basis @ group.column_projections
        columns = np.ascontiguousarray(columns / group.column_lengths)
        shifted = (values[tested] - sums.shift).T[group.voxels] * regressors.inverse_noise[tested]
        residuals = shifted - group.value_projections @ basis.T
        residuals = np.ascontiguousarray(residuals / group.value_lengths[:, None])
        held_out = HeldOut(columns, np.square(basis).sum(axis=1), residuals)
        densities = np.maximum(
            _score(regressors, group, held_out, averaging, rng)[..., DENSITIES:], 1e-300
        )
        lps[:, group.voxels] = np.log(group.value_lengths) - np.log(densities).mean(axis=-1)
    return lps - np.log(regressors.inverse_noise[tested]).mean()  # densities of unweighted values


def _score(
    regressors: Regressors,
    group: Group,
    held_out: HeldOut,
    averaging: Averaging,
    rng: np.random.Generator,
) -> Floats:
    scores = np.zeros((len(MODELS), len(group.voxels), DENSITIES + len(held_out.leverage)))
    score_models(make_problem(regressors, group, averaging), group.cross, held_out, rng, *scores)
    return scores


def _full_effects(
    regressors: Regressors, group: Group, averaging: Averaging
) -> tuple[Floats, Floats]:
    shrinkage = make_problem(regressors, group, averaging).shrinkage
    inverse = np.linalg.inv(group.gram)
    mean = shrinkage * group.cross @ inverse
    unexplained = 1 - np.einsum("vc,vc->v", mean, group.cross)
    variance = np.outer(unexplained * shrinkage / (group.dof - 2), inverse.diagonal())
    units = group.units(regressors)
    return (mean * units).T, (np.sqrt(variance) * units).T
