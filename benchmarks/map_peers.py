"""The usual tests of a term's map. Each is told the other real terms, and holds them fixed."""

import numpy as np
import tfce
from scipy import sparse, spatial, stats

from bnsp_dask.numerics.discoveries import benjamini_hochberg

PERMUTATIONS = 199


def _nuisance(trial, term):
    others = [trial.terms[each] for each in range(len(trial.effects)) if each != term]
    return np.column_stack([np.ones(len(trial.values)), trial.adjustment, *others])


def _unit_residuals(columns, basis):
    left = columns - basis @ (basis.T @ columns)
    return left / np.linalg.norm(left, axis=0).clip(1e-300)


def least_squares(trial, term):
    """Benjamini-Hochberg's q-values of F tests, each on the subjects that the voxel has."""
    nuisance, columns = _nuisance(trial, term), trial.terms[term]
    pvalues = np.ones(trial.values.shape[1])
    present = np.isfinite(trial.values)
    _, firsts, pattern_of = np.unique(
        [*map(bytes, present.T)], return_index=True, return_inverse=True
    )
    for number, rows in enumerate(present.T[firsts]):
        values = trial.values[np.ix_(rows, pattern_of == number)]
        basis = np.linalg.qr(np.column_stack([nuisance, columns])[rows]).Q
        fixed, width = nuisance.shape[1], columns.shape[1]
        explained = np.square(basis[:, fixed:].T @ _unit_residuals(values, basis[:, :fixed])).sum(0)
        dof = rows.sum() - fixed - width
        pvalues[pattern_of == number] = stats.beta.sf(explained, width / 2, dof / 2)
    return benjamini_hochberg(np.where(np.nanstd(trial.values, axis=0) > 0, pvalues, np.nan))


def familywise_tfce(trial, term, rng, extent_power=0.5):
    """Familywise p-values by the package tfce, with permuted residuals. A gap gets the mean."""
    basis, columns = np.linalg.qr(_nuisance(trial, term)).Q, trial.terms[term]
    filled = np.where(np.isnan(trial.values), np.nanmean(trial.values, axis=0), trial.values)
    residuals, width = _unit_residuals(filled, basis).astype("float32"), columns.shape[1]
    left = _unit_residuals(columns, basis)
    drawn = np.array([left, *(rng.permutation(left) for _ in range(PERMUTATIONS))])
    drawn = np.linalg.qr(drawn - basis @ (basis.T @ drawn)).Q.astype("float32")
    partial = np.tensordot(residuals, drawn, (0, 1))
    size = partial[..., 0] if width == 1 else np.linalg.norm(partial, axis=2)
    t = size * np.sqrt((len(basis) - basis.shape[1] - width) / (1 - size**2))
    scores = np.abs(tfce.tfce(t, adjacency=_adjacency(trial), E=extent_power))
    largest = np.sort(scores.max(axis=0))
    return 1 - np.searchsorted(largest, scores[:, 0]) / len(largest)


def _adjacency(trial):
    """Voxels touch at faces, edges or corners, and a tract's points touch the next."""
    if trial.space:
        return sparse.csr_matrix(trial.space.adjacency, dtype=float)
    if trial.places.ndim == 2:
        pairs = spatial.KDTree(trial.places).query_pairs(1, np.inf, output_type="ndarray").T
    else:
        tracts = np.char.rstrip(trial.places.astype(str), "0123456789")
        pairs = np.flatnonzero(tracts[1:] == tracts[:-1]) + np.array([[0], [1]])
    half = sparse.csr_matrix((np.ones(pairs.shape[1]), tuple(pairs)), (len(trial.places),) * 2)
    return half + half.T
