"""The rows in which variants and voxels are correlated: the scans, or for dependent ones, axes.

With C the correlation of genotypes between a family's scans, and C = U L U', a variant g and a
voxel's residuals r become

    g* = L^-1/2 U' g        r* = L^1/2 (L + 1)^-1 U' r

Then g*' r* = g' (C + I)^-1 r, the score of a trait that is half heritable. Whatever its true share,
g* is uncorrelated between rows, which is all that the p-values rest on (Thornton and McPeek 2007).
A person's visits, and identical twins, correlate fully and so become one row.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse, special

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.design.dependence import Nesting, summing_matrix
from bnsp_dask.design.noise import unit_residuals
from bnsp_dask.execution.seeds import generator

LARGEST_FAMILY = 50  # people
_NO_AXIS = 0.1  # an eigenvalue of C: that of identical twins, with some errors of calling
_EXPLAINED = 1e-4  # of a variant's variance, if the adjustment leaves less


def centred(dosages: Floats) -> Floats:
    """Centre dosages on (variant, person) in place. A missing call gets the mean."""
    gaps = np.isnan(dosages)
    dosages[gaps] = 0
    dosages -= dosages.sum(axis=1, keepdims=True) / np.maximum((~gaps).sum(1, keepdims=True), 1)
    dosages[gaps] = 0
    return dosages


def independent_variants(sample: Floats, nesting: Nesting) -> float:
    """Count what centred variants are worth, by how alike they make strangers seem."""
    if not len(sample):
        return 0
    people, strangers = _standardised(sample), nesting.person[np.unique(nesting.family, True)[1]]
    likeness = np.einsum("pv,pv->p", people[strangers], people[np.roll(strangers, 1)])
    return 1 / max(float(np.square(likeness).mean()), 1 / len(sample))


def _standardised(sample: Floats) -> Floats:
    """Give unit vectors on (person, variant), in which each variant counts alike."""
    scaled = (sample / np.linalg.norm(sample, axis=1, keepdims=True)).T
    return scaled / np.linalg.norm(scaled, axis=1, keepdims=True).clip(1e-30)


class Rows(NamedTuple):
    of_people: sparse.csr_array  # (row, person): makes g*
    of_scans: sparse.csr_array  # (row, scan): makes r* from weighted residuals
    basis: Floats  # (row, column): of the adjustment
    scan_basis: Floats  # (scan, column): of the weighted adjustment
    inverse_noise: Floats

    @classmethod
    def of(cls, adjustment: Floats, noise: Floats, nesting: Nesting, sample: Floats) -> Self:
        """`sample` is of centred variants on (variant, person), which show who is related how."""
        fixed = np.column_stack([np.ones(len(noise)), adjustment - adjustment.mean(axis=0)])
        visits = np.bincount(nesting.person)
        axes, sizes = _axes(nesting, sample, visits)
        means = summing_matrix(nesting.person, 1 / visits[nesting.person])
        of_people = sparse.diags_array(sizes**-0.5) @ axes @ sparse.diags_array(visits**0.5)
        of_scans = sparse.diags_array(sizes / (sizes + 1)) @ of_people @ means / noise
        spans, lengths, _ = np.linalg.svd(
            of_people @ (means @ (fixed / np.linalg.norm(fixed, axis=0))), full_matrices=False
        )
        return cls(
            sparse.csr_array(of_people, dtype=np.float32),
            sparse.csr_array(of_scans),
            spans[:, lengths > 1e-6].astype(np.float32),
            np.linalg.qr(fixed / noise[:, None]).Q,
            1 / noise,
        )

    @property
    def dof(self) -> int:
        return len(self.basis) - self.basis.shape[1]

    def as_arrays(self) -> dict[str, Any]:
        parts = self._asdict()
        for name in ("of_people", "of_scans"):
            entries = parts.pop(name).tocoo()
            parts |= {f"{name}_values": entries.data, f"{name}_places": entries.coords}
            parts[f"{name}_shape"] = entries.shape
        return parts

    @classmethod
    def of_arrays(cls, saved: dict[str, Any]) -> Self:
        for name in ("of_people", "of_scans"):
            values, places, shape = (
                saved.pop(f"{name}_{x}") for x in ("values", "places", "shape")
            )
            saved[name] = sparse.csr_array((values, tuple(places)), tuple(shape))
        return cls(**saved)

    def variants(self, dosages: Floats) -> Floats:
        """Turn centred dosages, on (variant, person), into unit vectors on (variant, row)."""
        are_people = self.of_people.nnz == len(self.basis) == self.of_scans.shape[1]
        return self.unit(
            dosages if are_people else np.ascontiguousarray(dosages @ self.of_people.T)
        )

    def unit(self, vectors: Floats) -> Floats:
        """Adjust vectors on (vector, row) in place, and scale them. One that vanishes is zero."""
        before = np.einsum("vr,vr->v", vectors, vectors)
        vectors -= vectors @ self.basis @ self.basis.T
        after = np.einsum("vr,vr->v", vectors, vectors)
        vectors *= np.where(after > _EXPLAINED * before, after, np.inf)[:, None] ** -0.5
        return vectors

    def voxels(self, values: Floats) -> Floats:
        """Turn values on (scan, voxel) into unit vectors of normal scores, on (voxel, row).

        Without the scores, one skewed voxel and a rare variant would pass any threshold by chance.
        """
        residuals = unit_residuals(values, ~np.isnan(values), self.inverse_noise, self.scan_basis)
        if self.of_people.nnz > len(self.basis):  # or axes would add up to a carrier's raw value
            residuals = _ranked(residuals.T).T
        return self.unit(_ranked((self.of_scans @ residuals).T))


def _ranked(residuals: Floats) -> Floats:
    """Put normal scores in place of residuals on (voxel, row). An exact zero is a gap."""
    rows = np.array(residuals, float, order="C")
    gaps, count = rows == 0, rows.shape[1]
    rows += 1e-9 * generator(0, "ties").random(count)
    rows[gaps] = np.inf
    ordered = np.tile(_normal_scores(count, count), (len(rows), 1))
    present = count - gaps.sum(axis=1)
    for some in np.unique(present[present < count]).tolist():
        ordered[present == some] = _normal_scores(some, count)
    scores = np.empty_like(ordered)
    np.put_along_axis(scores, np.argsort(rows, axis=1), ordered, axis=1)
    return scores


def _normal_scores(present: int, count: int) -> Floats:
    """Give Blom's scores in rising order, and then a zero for each gap."""
    scores = special.ndtri((np.arange(present) + 0.625) / (present + 0.25))
    return np.pad(scores, (0, count - present)).astype(np.float32)


def _axes(nesting: Nesting, sample: Floats, visits: Integers) -> tuple[sparse.csr_array, Floats]:
    """Give U' on (row, person), and L. A person's k visits enter as one, with a weight of √k."""
    if not nesting.has_relatives:
        return sparse.eye_array(len(visits), format="csr"), visits.astype(float)
    family = np.zeros(len(visits), int)
    family[nesting.person] = nesting.family
    order, blocks, sizes = np.argsort(family, kind="stable"), [], []
    scaled = _standardised(sample)
    for members in np.split(order, np.cumsum(np.bincount(family))[:-1]):
        kinship = scaled[members] @ scaled[members].T
        np.fill_diagonal(kinship, 1)
        values, vectors = np.linalg.eigh(kinship * np.sqrt(np.outer(*[visits[members]] * 2)))
        kept = values > _NO_AXIS * visits[members].mean()
        blocks.append(vectors[:, kept].T)
        sizes.append(values[kept])
    return sparse.block_diag(blocks, format="csr")[:, np.argsort(order)], np.concatenate(sizes)
