"""What the kernels need of a block of voxels, each on the subjects that it has."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

import numpy as np

from bnsp_dask.arrays import Floats, Integers, Mask
from bnsp_dask.design.dependence import Nesting
from bnsp_dask.voxelwise.covariance import Covariance

# Sums of squares below this share of what they were are rounding error.
_NOTHING_LEFT = 1e-10


class Regressors(NamedTuple):
    """The design matrix, in two parts.

    First is an orthonormal basis of the adjustment, with the intercept unless that is a term. Then
    come the terms' columns, which are orthogonal to it and of unit length.
    """

    matrix: Floats  # (subject, nuisance + column)
    gram: Floats
    nuisance: int
    lengths: Floats  # (column): before scaling
    term_start: Integers
    inverse_noise: Floats  # (subject): its row is multiplied by this, and so must its values be
    links: Integers  # (link, 2): an interaction, and a term that it needs
    steps: Floats  # (column): the change that a standardised effect is for
    of_mean: bool  # whether the intercept is the one term, and so not in the basis
    person: Integers
    family: Integers

    @property
    def nesting(self) -> Nesting:
        return Nesting(self.person, self.family)

    @property
    def covariance(self) -> Covariance:
        return Covariance(self.nesting, self.inverse_noise)

    def share_within(self, level: Literal["family", "person"]) -> Floats:
        """Give the share of each of the matrix's columns that varies within families or people."""
        # Whitening for an endless variance takes away each one's mean.
        ratios = (1e20, 0) if level == "family" else (0, 1e20)
        return np.square(self.nesting.whiten(self.matrix, self.inverse_noise, ratios)).sum(axis=0)

    @property
    def most_dof(self) -> Floats:
        """Each column's degrees of freedom, if it varies mostly between families or people."""
        dof = np.full(len(self.lengths), np.inf)
        if self.nesting.is_dependent:
            for units, within in (
                (self.nesting.people, self.share_within("person")),
                (self.nesting.families, self.share_within("family")),
            ):
                between = 1 - within
                left = units - between[: self.nuisance].sum() - 1
                dof[between[self.nuisance :] > 0.5] = max(round(left), 1)
        return dof

    def parents_of(self, term: int) -> list[int]:
        return self.links[self.links[:, 0] == term, 1].tolist()

    def children_of(self, term: int) -> list[int]:
        return self.links[self.links[:, 1] == term, 0].tolist()

    @property
    def basis(self) -> Floats:
        return self.matrix[:, : self.nuisance]

    @property
    def columns(self) -> Floats:
        return self.matrix[:, self.nuisance :]

    @property
    def widths(self) -> Integers:
        return self.term_start[1:] - self.term_start[:-1]

    @property
    def crowded(self) -> bool:
        """Whether columns are so many for the subjects that they are nearly collinear by chance."""
        subjects, size = self.matrix.shape
        return size >= 0.7 * subjects

    def of_term(self, term: int) -> slice:
        return slice(self.term_start[term], self.term_start[term + 1])

    def columns_of(self, terms: Iterable[int]) -> Integers:
        starts = self.term_start.tolist()
        return np.array([at for term in terms for at in range(*starts[term : term + 2])], int)

    def among(self, terms: list[int], sums: "Sums") -> tuple["Regressors", "Sums"]:
        """Keep some terms, in their order and with all their parents, here and in their sums."""
        columns = self.columns_of(terms)
        kept = np.append(np.arange(self.nuisance), self.nuisance + columns)
        fewer = self._replace(
            matrix=self.matrix.take(kept, axis=1),
            gram=self.gram[np.ix_(kept, kept)],
            lengths=self.lengths[columns],
            term_start=np.cumsum([0, *self.widths[terms]]),
            links=np.searchsorted(terms, self.links[np.isin(self.links[:, 0], terms)]),
            steps=self.steps[columns],
        )
        return fewer, sums._replace(products=sums.products.take(kept, axis=1))


class Sums(NamedTuple):
    """Each voxel's sufficient statistics, of its values less `shift`, with zero for missing.

    For dependent scans they are X' V^-1 y and y' V^-1 y, with V of the voxel's `ratios`.
    """

    products: Floats  # with the regressors' matrix
    squares: Floats
    shift: Floats
    missing: Integers  # (voxel, byte): packed bits, one for each subject
    ratios: Floats  # (voxel, 2): of the family's and the person's variance to a scan's

    def of_voxels(self, voxels: Integers | Mask) -> "Sums":
        return Sums._make(part[voxels] for part in self)


class Group(NamedTuple):
    """Voxels with the same subjects and ratios, with the adjustment projected out on those."""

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
    terms: Floats,
    widths: Iterable[int],
    adjustment: Floats,
    noise: Floats | None = None,
    *,
    links: Iterable[tuple[int, int]] = (),
    of_mean: bool = False,
    nesting: Nesting | None = None,
) -> Regressors:
    """Build the regressors from the terms' columns, each term's width, and the adjustment.

    With each subject's `noise` level, they are those of weighted least squares. All columns are
    centred, but for a term `of_mean`, which is so the mean at the covariates' means.
    """
    scale, starts = np.ones((len(terms), 1)), np.cumsum([0, *widths])
    if noise is not None:
        scale = 1 / noise[:, None]
    fixed, centred = (scale * (each - each.mean(axis=0)) for each in (adjustment, terms))
    if of_mean:
        centred = scale
    else:
        fixed = np.hstack([scale, fixed])
    basis = np.linalg.qr(fixed).Q
    adjusted = centred - basis @ (basis.T @ centred)
    lengths = np.linalg.norm(adjusted, axis=0)
    matrix = np.column_stack([basis, adjusted / lengths])
    two_valued = ((terms == terms.min(axis=0)) | (terms == terms.max(axis=0))).all(axis=0)
    return Regressors(
        matrix=matrix,
        gram=matrix.T @ matrix,
        nuisance=basis.shape[1],
        lengths=lengths,
        term_start=starts,
        inverse_noise=scale[:, 0],
        links=np.array(list(links), np.int64).reshape(-1, 2),
        steps=np.where(two_valued, np.ptp(terms, axis=0), terms.std(axis=0)) + of_mean,
        of_mean=of_mean,
        **(nesting or Nesting.independent(len(terms)))._asdict(),
    )


def slabs(values: Floats) -> list[Floats]:
    """Split values on (subject, voxel) into views that leave room for any number of subjects."""
    return np.array_split(values, 1 + values.size // 2**19, axis=1)


def sum_over_subjects(regressors: Regressors, values: Floats, ratios: Floats | None = None) -> Sums:
    """Take the sums of values on (subject, voxel), with NaN for missing.

    For dependent scans, `ratios` on (2, voxel) are needed.
    """
    ratios = np.zeros((2, values.shape[1])) if ratios is None else ratios
    highest, lowest = np.fmax.reduce(values).astype(float), np.fmin.reduce(values)
    # The intercept absorbs a shift, which keeps a large mean from swamping the variance. Where it
    # is a term, only constant voxels are shifted, so that they too are left unfitted.
    shift = np.where((not regressors.of_mean) | (highest == lowest), highest, 0)
    covariance, done, parts = regressors.covariance if ratios.any() else None, 0, []
    for slab in slabs(values):
        voxels, gaps = slice(done, done := done + slab.shape[1]), np.isnan(slab)
        shifted = solved = slab - shift[voxels]
        np.copyto(shifted, 0, where=gaps)
        if (regressors.inverse_noise != 1).any():
            shifted *= regressors.inverse_noise[:, None]
        if covariance:
            solved = covariance.solve(shifted, ratios[:, voxels], ~gaps)
        squares = np.einsum("sv,sv->v", shifted, solved)
        parts.append((solved.T @ regressors.matrix, squares, np.packbits(gaps, axis=0).T))
    products, squares, missing = map(np.concatenate, zip(*parts, strict=True))
    return Sums(products, squares, shift, np.ascontiguousarray(missing), ratios.T)


def fittable_groups(regressors: Regressors, sums: Sums, least_subjects: int) -> Iterator[Group]:
    """Group voxels by their subjects, leaving out constant ones and those with too few to test."""
    cells: dict[bytes, dict[bytes, list[int]]] = {}
    for voxel, (ratios, bits) in enumerate(zip(sums.ratios, sums.missing, strict=True)):
        cells.setdefault(ratios.tobytes(), {}).setdefault(bits.tobytes(), []).append(voxel)
    matrix, covariance = regressors.matrix, regressors.covariance if sums.ratios.any() else None
    for key, by_pattern in cells.items():
        ratios = np.frombuffer(key)
        whole = covariance.gram(matrix, ratios) if covariance else regressors.gram
        for voxels in by_pattern.values():
            missing = np.unpackbits(sums.missing[voxels[0]], count=len(matrix)).astype(bool)
            if (subjects := int((~missing).sum())) >= least_subjects:
                lost = _lost_with(missing, matrix, covariance, ratios) if missing.any() else 0
                products = whole - lost
                group = _project_out(regressors, sums, np.array(voxels), subjects, products)
                if len(group.voxels) and group.testable.any():
                    yield group


def _lost_with(
    missing: Mask, matrix: Floats, covariance: Covariance | None, ratios: Floats
) -> Floats:
    """Give what some rows add to the Gram matrix. If dependent, they change their families' too."""
    if covariance is None:
        return matrix[missing].T @ matrix[missing]
    family = covariance.nesting.family
    rows = np.bincount(family, missing)[family] > 0
    present = np.repeat([np.ones(rows.sum(), bool), ~missing[rows]], matrix.shape[1], axis=0).T
    solved = covariance.among(rows).solve(np.tile(matrix[rows], 2) * present, ratios, present)
    return matrix[rows].T @ np.subtract(*np.hsplit(solved, 2))


def _project_out(
    regressors: Regressors, sums: Sums, voxels: Integers, subjects: int, products: Floats
) -> Group:
    nuisance = regressors.nuisance
    # An adjustment column may vanish with the missing subjects, such as a whole site's.
    sizes, axes = np.linalg.eigh(products[:nuisance, :nuisance])
    root = axes[:, sizes > _NOTHING_LEFT] / np.sqrt(sizes[sizes > _NOTHING_LEFT])
    dof = subjects - root.shape[1]
    of_columns = root.T @ products[:nuisance, nuisance:]
    of_values = sums.products[voxels, :nuisance] @ root
    gram = products[nuisance:, nuisance:] - of_columns.T @ of_columns

    residual_squares = sums.squares[voxels] - (of_values**2).sum(axis=1)
    varies = residual_squares > _NOTHING_LEFT * sums.squares[voxels]
    voxels, of_values = voxels[varies], of_values[varies]
    value_lengths = np.sqrt(residual_squares[varies])
    widths = regressors.widths
    testable = (gram.diagonal()[regressors.term_start[:-1]] > _NOTHING_LEFT) & (widths <= dof - 2)
    for term in np.flatnonzero(testable & (widths > 1)).tolist():
        span = regressors.of_term(term)
        testable[term] = np.linalg.eigvalsh(gram[span, span])[0] > _NOTHING_LEFT
    children, parents = regressors.links.T
    testable[children[~testable[parents]]] = False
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
