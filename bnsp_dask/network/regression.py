"""From a cohort's numbers to a sampler's: imputing, averaging, weighing, scaling and rotating."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bnsp_dask.arrays import Floats, Integers, Mask
from bnsp_dask.design.dependence import COMPONENTS, Nesting, shares_of
from bnsp_dask.design.noise import MOST_POINTS, noise_levels
from bnsp_dask.design.robust import typical_scan, wild_values
from bnsp_dask.errors import BnspError
from bnsp_dask.network.dependence import averaging_matrix, estimate_ratios, informative_rows
from bnsp_dask.network.likelihoods import Likelihood
from bnsp_dask.network.rotation import Rotation, rotate
from bnsp_dask.network.settings import NetworkSettings
from bnsp_dask.network.weights import NO_EDGE, Weights, edge_scales

FAR = 4.0  # sds, beyond which a value adds no more to a scale, a test or a prediction


class Sample(NamedTuple):
    """Subjects to fit. The edges are those of the upper triangle, row by row."""

    weights: Floats  # (subject, edge), with NaN for missing
    adjustment: Floats  # (subject, column)
    response: Floats  # as the likelihood codes it
    likelihood: Likelihood
    kept: Mask | None = None  # those whose scans count in full, whatever they hold
    nesting: Nesting | None = None  # unless they are independent
    averaged_within: str | None = None  # "family" or "person"

    def averaging(self, weights: Floats | None = None) -> sparse.csr_array:
        """Make the matrix that takes the scans to the regression's subjects."""
        assert self.nesting is not None and self.averaged_within is not None
        unit = getattr(self.nesting, self.averaged_within)
        weights = np.ones(len(unit)) if weights is None else weights
        return averaging_matrix(unit, self.response, weights, self.likelihood.classifies)

    def averaged(self, values: Floats, levels: Floats) -> Floats:
        """Take values from the scans, whose noise has these `levels`, to the subjects."""
        return self.averaging(levels**-2) @ values if self.averaged_within else values

    @property
    def person(self) -> Integers | None:
        """Who counts as one, in an edge's support."""
        return self.nesting and getattr(self.nesting, self.averaged_within or "person")

    @property
    def fitted_adjustment(self) -> Floats:
        """The adjustment of the regression's subjects."""
        if self.averaged_within is None:
            return self.adjustment
        return (self.averaging() @ self.adjustment).round(10)


class Subjects(NamedTuple):
    """The regression's subjects: the scans, or each family's or person's average of them."""

    response: Floats
    adjustment: Floats
    levels: Floats  # of their noise: 1 for most
    nesting: Nesting
    ratios: Floats  # of the family's and the person's variance to a scan's

    def whitening(self) -> sparse.csr_array:
        """Make the matrix that leaves the noise independent, and as large as a new subject's."""
        scaling = sparse.diags_array(np.sqrt(1 + self.ratios.sum()) / self.levels, format="csr")
        if not self.ratios.any():
            return scaling
        return sparse.csr_array(self.nesting.whiten(scaling, 1 / self.levels, self.ratios))


@dataclass(frozen=True)
class Regression:
    """A trait and its connectomes, ready for either sampler."""

    likelihood: Likelihood
    subjects: Subjects
    weights: Weights
    edge_scales: Floats  # (fitted edge)
    scan_noise: Floats  # (scan)
    variance_shares: Floats  # of the family, the person and the scan
    rotation: Rotation

    @cached_property
    def whitening(self) -> sparse.csr_array:
        return self.subjects.whitening()

    @cached_property
    def basis(self) -> Floats:
        """How the rows move with each subject's response, on (subject, row)."""
        if not self.subjects.ratios.any() and (self.subjects.levels == 1).all():
            return self.rotation.axes
        return np.ascontiguousarray(self.whitening.T.astype(np.float32) @ self.rotation.axes)

    @cached_property
    def precision(self) -> sparse.csr_array:
        """The inverse of the noise's correlation between subjects."""
        return sparse.csr_array(self.whitening.T @ self.whitening)

    @cached_property
    def adjusted_response(self) -> tuple[Floats, Floats]:
        """The covariates' least-squares coefficients, and what they leave of the response."""
        columns = np.column_stack([np.ones(len(self.subjects.response)), self.subjects.adjustment])
        root, white = self.rotation.root, self.whitening @ self.subjects.response
        coefficients = root @ ((self.whitening @ columns @ root).T @ white)
        return coefficients, self.subjects.response - columns @ coefficients

    def rotated(self, values: Floats) -> tuple[Floats, Floats]:
        """Split the subjects' values, once whitened, into the rows and what lies beyond them."""
        white = self.whitening @ values
        rows = np.einsum("s,sr->r", white, self.rotation.axes)  # in double precision, with no copy
        return rows, white - np.einsum("sr,r->s", self.rotation.axes, rows)


def prepare(
    sample: Sample, settings: NetworkSettings, rotations: dict[str, Rotation] | None = None
) -> Regression:
    """Make the regression. Traits of one cohort's same scans may share their `rotations`."""
    if not (described := Weights.of(sample.weights, sample.person)).fitted.any():
        raise BnspError(NO_EDGE)
    sample = sample._replace(weights=described.impute(sample.weights))
    noise: Floats = np.ones(len(sample.response))
    if settings.weighs_scans:
        noise = scan_noise(sample, wildest_weights(sample.weights))
    scales = edge_scales(sample.weights, settings.preset, settings.standardize, noise)
    subjects, weights = subjects_of(sample, noise), sample.averaged(sample.weights, noise)
    if subjects.nesting.is_dependent:
        edges = weights[informative_rows(subjects.nesting)] / scales
        subjects = with_ratios(subjects, edges, sample.likelihood)
    rotations, digest = {} if rotations is None else rotations, hashlib.sha256()
    for values in (weights.sum(axis=1), scales, *subjects[1:]):
        digest.update(np.asarray(values).tobytes())
    if (key := digest.hexdigest()) not in rotations:
        rotations[key] = rotate(weights, scales, subjects.adjustment, subjects.whitening())
    shares = variance_shares(sample, subjects)
    return Regression(sample.likelihood, subjects, described, scales, noise, shares, rotations[key])


def subjects_of(sample: Sample, levels: Floats) -> Subjects:
    """Average the scans if need be. The random intercepts are yet to be estimated."""
    response, nesting = sample.response, sample.nesting or Nesting.independent(len(levels))
    adjustment = sample.averaged(sample.adjustment, levels)
    if sample.averaged_within:
        response = sample.likelihood.nearest(sample.averaged(response, levels))
        first = np.unique(getattr(nesting, sample.averaged_within), return_index=True)[1]
        nesting = nesting.among(first)
    return Subjects(response, adjustment, sample.averaged(levels, levels), nesting, np.zeros(2))


def with_ratios(subjects: Subjects, edges: Floats, likelihood: Likelihood) -> Subjects:
    """Estimate dependent subjects' random intercepts, from their informative rows' scaled edges."""
    response, adjustment, levels, nesting, _ = subjects
    seen = estimate_ratios(edges, adjustment, response, nesting, levels)
    return subjects._replace(ratios=likelihood.latent_ratios(seen, response))


def variance_shares(sample: Sample, subjects: Subjects) -> Floats:
    shares = shares_of(subjects.ratios)
    if sample.averaged_within:  # what is left of a row is then all of that level's
        shares[COMPONENTS.index(sample.averaged_within)], shares[-1] = shares[-1], 0
    return shares


def winsorised(residuals: Floats) -> Floats:
    """Draw the farthest residuals in, unless nearly all are the same, as of a rare symptom."""
    (median,), (spread,) = typical_scan(residuals[:, None])
    if spread <= 1e-9 * residuals.std():
        return residuals
    return np.clip(residuals, median - FAR * spread, median + FAR * spread)


def wildest_weights(weights: Floats) -> Floats:
    """Give the size, in sds, of each scan's wildest weight, or 0 if it has no wild one."""
    (subjects, _), sizes = wild_values(weights)
    wildest = np.zeros(len(weights))
    np.maximum.at(wildest, subjects, sizes)
    return wildest


def scan_noise(sample: Sample, wildest: Floats) -> Floats:
    """Give each subject's noise level, with the trait among what may explain a difference.

    A wild weight would decide its edge's effect. Its subject's level brings it within three sds,
    unless most subjects have one, as in raw counts of fibres.
    """
    some = sample.weights[:, :: -(-sample.weights.shape[1] // MOST_POINTS) or 1]
    noise = noise_levels(some, np.column_stack([sample.adjustment, sample.response]))
    noise = np.maximum(noise, np.where(wildest > 10 * np.quantile(wildest, 0.8), wildest / 3, 1))
    return noise if sample.kept is None else np.where(sample.kept, 1, noise)
