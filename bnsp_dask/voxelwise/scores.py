"""All that a term's test needs of each voxel: a few hundred numbers, however many the subjects.

A family's score is the term's column, times the residuals without the term, summed over its scans:

    s = x' V^-1 r        correlation = sum of s / sqrt(x' V^-1 x * r' V^-1 r)

If the term has no effect and the noise is symmetric, each s is as likely to have the other sign,
whatever its variance. So flipping whole families' signs gives null maps (Hemerik et al. 2020), even
if a group is noisier in a part of the brain, or V is wrong. An independent scan is its own family.
Many families are dealt into groups that flip together, which keeps that true.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.design.dependence import summing_matrix
from bnsp_dask.voxelwise.term_model import Cell, TermModel, inverse_root

MOST_GROUPS = 256
STEP = 0.7  # between cells. V sets only the power, so few will do
_EXCESS = 1.3  # of a variance, which chance or a real effect easily gives
_WEIGHTIEST = 32  # subjects, among whom are the few that a permuted term rests on


class Scores(NamedTuple):
    """Each array has voxels first. With nothing missing, a score is a z."""

    observed: Floats  # (voxel, column)
    by_group: Floats  # (voxel, column, group)
    share: Floats  # (voxel, column): of its squares, in the subjects that the voxel has
    residuals: Floats  # (voxel, subject): of `permuted_subjects`, with NaN for missing; or none
    dof: Floats
    excess: Floats  # of the scores' variance: at least one
    taken: Floats  # what adjusting took of the unit residuals' sum of squares, at worst
    probes: Floats  # (voxel, probe): maps of the noise. Like the null maps, they keep any effect


def score_term(model: TermModel, values: Floats, may_permute: bool) -> Scores:
    """Take the scores of values on (subject, voxel), with NaN for missing."""
    groups = summing_matrix(of_families := groups_of(model), np.ones(len(of_families), np.float32))
    rows = permuted_subjects(model) if may_permute else np.zeros(0, int)
    return Scores(*model.by_cell(values, STEP, Flipping, lambda x, y: x.scores(y, groups, rows)))


def groups_of(model: TermModel) -> Integers:
    """Give each family's group. Those that weigh most on the term are in different ones."""
    leverages = np.bincount(model.covariance.nesting.family, np.square(model.columns).sum(axis=1))
    if len(leverages) <= MOST_GROUPS:
        return np.arange(len(leverages))
    return np.argsort(np.argsort(-leverages.round(12), kind="stable")) % MOST_GROUPS


def permuted_subjects(model: TermModel) -> Integers:
    """Choose who changes places in a permutation: those who weigh most, and some of the rest."""
    leverages = np.square(model.columns).sum(axis=1)
    if len(leverages) <= MOST_GROUPS:
        return np.arange(len(leverages))
    heavy, rest = np.split(np.argsort(-leverages.round(12), kind="stable"), [_WEIGHTIEST])
    others = np.sort(rest)[np.linspace(0, len(rest) - 1, MOST_GROUPS - _WEIGHTIEST).astype(int)]
    return np.sort(np.append(heavy, others))


class Flipping(Cell):
    """The residuals and the maps' columns, for the voxels that share a V."""

    def __init__(self, model: TermModel, ratios: Floats) -> None:
        super().__init__(model, ratios)
        # At worst, a family's variance is in proportion to its leverage on the term.
        observed, self._worst_noise = self.term, self.leverages[self.family, None]
        # Adjusting then takes this out of the residuals, for each unit of the score.
        taken = self.solved_basis @ (self.to_coefficients @ (self._worst_noise * observed))
        taken = taken @ np.linalg.inv(self.solved_term.T @ (self._worst_noise * observed))
        self._taken_gram = (taken.T @ taken).astype(np.float32)
        self._taken = self.by_family(taken).astype(np.float32)
        if self.dependent:
            # These turn V^-1 r into each family's whitened mean.
            loadings = model.covariance.inverse_noise
            sizes = np.bincount(self.family, loadings * self.solve(loadings[:, None])[:, 0])
            self._means = summing_matrix(self.family, loadings / np.sqrt(sizes[self.family]))
            self._between = np.square(self._means @ self.solved_term).sum() / observed.shape[1]
            held = np.sum(
                (self._means @ self.solved_basis) * (self._means @ self.to_coefficients.T)
            )
            self._between_dof = max(len(sizes) - held, 1)

    def scores(self, values: Floats, summing: sparse.csr_array, rows: Integers) -> Scores:
        present = ~np.isnan(values)
        residuals, dof = self.residuals(values, present)
        if self.dependent:
            residuals /= np.sqrt(self._variance_at_terms_level(residuals, dof))
        by_family = self.by_family(residuals)
        observed = by_family.sum(axis=1)
        by_group = np.stack([summing @ each for each in by_family])
        if self.model.families > MOST_GROUPS:
            # A group would gather a real effect, and lift the null maps as no one family does.
            shares = (summing @ self.leverages / self.leverages.sum()).astype(np.float32)
            by_group -= shares[:, None] * observed[:, None]
            by_group *= (1 - shares @ shares) ** -0.5
        excess = np.maximum(self._excess(by_family, observed) / _EXCESS, 1)
        # Dependent scans' V may be wrong in ways that only the scores show.
        scale = np.sqrt(dof / excess if self.dependent else dof)[:, None]
        share, squares = np.ones(observed.T.shape, np.float32), self.term**2
        if (gaps := ~present.all(axis=0)).any():
            share[gaps] = np.maximum(present[:, gaps].T @ squares / squares.sum(axis=0), 1e-12)
        return Scores(
            observed=observed.T * scale,
            by_group=np.moveaxis(by_group, 2, 0) * scale[..., None],
            share=share,
            residuals=np.where(present[rows], residuals[rows], np.nan).T * scale,
            dof=dof,
            excess=excess,
            taken=(observed * (self._taken_gram @ observed)).sum(axis=0),
            probes=self.probes(residuals),
        )

    def null_columns(self, maps: Floats) -> tuple[Floats, Floats]:
        """Make columns on (subject, map, column) orthonormal, and give the matrices that do so."""
        left, roots = self.adjusted(maps)
        return np.moveaxis(np.moveaxis(left, 1, 0) @ roots, 0, 1), roots

    def _variance_at_terms_level(self, residuals: Floats, dof: Floats) -> Floats:
        """Measure the noise between and within families again, and mix them as the term does.

        V was estimated beside the term, which favours the observed map. This undoes that.
        """
        between = np.square(self._means @ residuals).sum(axis=0).clip(1e-6, 1 - 1e-6)
        within = (1 - between) / np.maximum(dof - self._between_dof, 1)
        mixed = self._between * between / self._between_dof + (1 - self._between) * within
        return np.maximum(dof, 1) * mixed

    def _excess(self, by_family: Floats, observed: Floats) -> Floats:
        """Give the variance of the families' scores over the model's, in the worst direction.

        It must not favour the observed map, so what adjusting took from that is put back.
        """
        if len(by_family) == 1:  # the square of that sum, in its three parts
            (scores,), (total,), taken = by_family, observed, self._taken.ravel()
            put_back = total * (2 * taken @ scores + taken @ taken * total)
            return len(self.term) * (np.einsum("fv,fv->v", scores, scores) + put_back)
        by_family = by_family + self._taken @ observed
        by_voxel = np.ascontiguousarray(np.moveaxis(by_family, 2, 0))
        return len(self.term) * np.linalg.eigvalsh(by_voxel @ by_voxel.mT)[:, -1]

    def restoring(self, maps: Floats) -> Floats:
        """Give the matrix that gives each map the observed one's variance, under the worst noise.

        Adjusting a flipped column moves weight off the noisy subjects, and so shortens its tails.
        """
        both = np.concatenate([self.term[:, None], maps], axis=1)
        roots = inverse_root(self.grams(both * self._worst_noise[..., None], both), 1e-14)
        return roots[1:] @ np.linalg.inv(roots[0])
