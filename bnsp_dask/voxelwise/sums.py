"""What the kernels need of a block of voxels, each on the subjects that it has."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from bnsp_dask.arrays import Floats, Integers, Mask

# Sums of squares below this share of what they were are rounding error.
_NOTHING_LEFT = 1e-10


class Regressors(NamedTuple):
    """The design matrix, in two parts.

    First is an orthonormal basis of the intercept and the adjustment. Then come the terms'
    columns, which are orthogonal to it and of unit length.
    """

    matrix: Floats  # (subject, nuisance + column)
    gram: Floats
    nuisance: int
    lengths: Floats  # (column): before scaling
    term_start: Integers
    inverse_noise: Floats  # (subject): its row is multiplied by this, and so must its values be

    @property
    def basis(self) -> Floats:
        return self.matrix[:, : self.nuisance]

    @property
    def columns(self) -> Floats:
        return self.matrix[:, self.nuisance :]

    @property
    def crowded(self) -> bool:
        """Whether columns are so many for the subjects that they are nearly collinear by chance."""
        subjects, size = self.matrix.shape
        return size >= 0.7 * subjects

    def of_term(self, term: int) -> slice:
        return slice(self.term_start[term], self.term_start[term + 1])


class Sums(NamedTuple):
    """Each voxel's sufficient statistics, of its values less `shift`, with zero for missing."""

    products: Floats  # with the regressors' matrix
    squares: Floats
    shift: Floats
    missing: Integers  # (voxel, byte): packed bits, one for each subject

    def of_voxels(self, voxels: Integers | Mask) -> "Sums":
        return Sums._make(part[voxels] for part in self)


class Group(NamedTuple):
    """Voxels with the same subjects, with the adjustment projected out on those subjects."""

    voxels: Integers
    subjects: int
    dof: int
    testable: Mask  # (term); the others' columns are zero here
    gram: Floats  # of unit columns
    cross: Floats  # (voxel, column): correlations
    column_lengths: Floats  # in the regressors' units
    value_lengths: Floats
    # basis @ root is orthonormal on these subjects. The others are projections on that.
    root: Floats
    column_projections: Floats
    value_projections: Floats

    def units(self, regressors: Regressors) -> Floats:
        """What a coefficient of unit vectors is worth in the users' units, on (voxel, column)."""
        return self.value_lengths[:, None] / (self.column_lengths * regressors.lengths)


def make_regressors(
    terms: Floats, widths: Iterable[int], adjustment: Floats, noise: Floats | None = None
) -> Regressors:
    """Build the regressors from the terms' columns, each term's width, and the adjustment.

    With each subject's `noise` level, they are those of weighted least squares.
    """
    scale = np.ones((len(terms), 1)) if noise is None else 1 / noise[:, None]
    basis = np.linalg.qr(np.hstack([scale, scale * (adjustment - adjustment.mean(axis=0))])).Q
    centred = scale * (terms - terms.mean(axis=0))
    adjusted = centred - basis @ (basis.T @ centred)
    lengths = np.linalg.norm(adjusted, axis=0)
    matrix, starts = np.column_stack([basis, adjusted / lengths]), np.cumsum([0, *widths])
    return Regressors(matrix, matrix.T @ matrix, basis.shape[1], lengths, starts, scale[:, 0])


def sum_over_subjects(regressors: Regressors, batches: Iterable[Floats]) -> Sums:
    """Accumulate the sums over consecutive batches on (subject, voxel), with NaN for missing."""
    seen, gaps = 0, []
    for batch in batches:
        if seen == 0:
            shift, squares = np.full(batch.shape[1], np.nan), np.zeros(batch.shape[1])
            products = np.zeros((batch.shape[1], regressors.matrix.shape[1]))
        # The intercept absorbs a shift, which keeps a large mean from swamping the variance.
        shift = np.where(np.isnan(shift), np.fmax.reduce(batch, axis=0), shift)
        gaps.append(np.isnan(batch))
        shifted, rows = np.where(gaps[-1], 0, batch - shift), slice(seen, seen + len(batch))
        if (regressors.inverse_noise[rows] != 1).any():
            shifted *= regressors.inverse_noise[rows, None]
        products += shifted.T @ regressors.matrix[rows]
        squares += np.einsum("sv,sv->v", shifted, shifted)
        seen += len(batch)
    missing = np.ascontiguousarray(np.packbits(np.concatenate(gaps), axis=0).T)
    return Sums(products, squares, shift, missing)


def fittable_groups(regressors: Regressors, sums: Sums, least_subjects: int) -> Iterator[Group]:
    """Group voxels by their subjects, leaving out constant ones and those with too few to test."""
    by_pattern: dict[bytes, list[int]] = {}
    for voxel, bits in enumerate(sums.missing):
        by_pattern.setdefault(bits.tobytes(), []).append(voxel)
    for voxels in by_pattern.values():
        missing = np.unpackbits(sums.missing[voxels[0]], count=len(regressors.matrix)).astype(bool)
        if len(missing) - missing.sum() >= least_subjects:
            group = _project_out(regressors, sums, np.array(voxels), missing)
            if len(group.voxels) and group.testable.any():
                yield group


def _project_out(regressors: Regressors, sums: Sums, voxels: Integers, missing: Mask) -> Group:
    absent, nuisance = regressors.matrix[missing], regressors.nuisance
    products = regressors.gram - absent.T @ absent
    # An adjustment column may vanish with the missing subjects, such as a whole site's.
    sizes, axes = np.linalg.eigh(products[:nuisance, :nuisance])
    root = axes[:, sizes > _NOTHING_LEFT] / np.sqrt(sizes[sizes > _NOTHING_LEFT])
    subjects = len(missing) - len(absent)
    dof = subjects - root.shape[1]
    of_columns = root.T @ products[:nuisance, nuisance:]
    of_values = sums.products[voxels, :nuisance] @ root
    gram = products[nuisance:, nuisance:] - of_columns.T @ of_columns

    residual_squares = sums.squares[voxels] - (of_values**2).sum(axis=1)
    varies = residual_squares > _NOTHING_LEFT * sums.squares[voxels]
    voxels, of_values = voxels[varies], of_values[varies]
    value_lengths = np.sqrt(residual_squares[varies])
    widths = np.diff(regressors.term_start)
    testable = (gram.diagonal()[regressors.term_start[:-1]] > _NOTHING_LEFT) & (widths <= dof - 2)
    for term in np.flatnonzero(testable & (widths > 1)).tolist():
        span = regressors.of_term(term)
        testable[term] = np.linalg.eigvalsh(gram[span, span])[0] > _NOTHING_LEFT
    lengths = np.sqrt(np.where(np.repeat(testable, widths), gram.diagonal(), np.inf))
    cross = sums.products[voxels, nuisance:] - of_values @ of_columns
    return Group(
        voxels=voxels,
        subjects=subjects,
        dof=dof,
        testable=testable,
        gram=gram / np.outer(lengths, lengths),
        cross=cross / np.outer(value_lengths, lengths),
        column_lengths=lengths,
        value_lengths=value_lengths,
        root=root,
        column_projections=of_columns,
        value_projections=of_values,
    )
