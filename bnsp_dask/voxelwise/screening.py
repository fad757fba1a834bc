"""Which terms matter anywhere. Each term's map is tested with these held fixed.

Left in the noise, a real effect would leak into every term correlated with it, and pooling would
make the leak look significant. Adjusting for all terms would cost too many degrees of freedom.
"""

from collections.abc import Iterable

import numpy as np
from scipy import sparse, stats

from bnsp_dask.numerics.jit import Floats
from bnsp_dask.voxelwise.evidence import correlate, residualised, z_scores
from bnsp_dask.voxelwise.sums import Design

_PROBES = 16  # random covariates, whose pooled maps show the spread of a null one
_LEVEL = 0.1
_MOST_OF_FREEDOM = 0.25


def screen_terms(
    design: Design, blocks: Iterable[Floats], smoother: sparse.csr_array, rng: np.random.Generator
) -> list[int]:
    """Forward selection on the pooled maps, so that of two linked terms the better one is taken."""
    subjects, terms = len(design.matrix), len(design.term_start) - 1
    if terms == 1:
        return []
    probes = residualised(rng.standard_normal((_PROBES, subjects, 1)), design.basis)[..., 0].T
    columns = np.column_stack([design.columns, probes])
    cross, freedom = correlate(blocks, design.basis, columns)
    gram, left = columns.T @ columns, np.ones(len(cross), np.float32)
    room, chosen = _MOST_OF_FREEDOM * (subjects - design.fixed), list[int]()

    def root(own: slice) -> Floats:
        return np.linalg.inv(np.linalg.cholesky(gram[own, own])).T

    def pooled_squares(own: slice) -> Floats:
        partial = cross[:, own] @ root(own).astype(np.float32) / np.sqrt(left)[:, None]
        return np.square(smoother @ z_scores(partial[:, None], freedom)[:, 0]).sum(axis=1)

    while True:
        at_probes = range(len(gram) - _PROBES, len(gram))
        spread = np.mean([pooled_squares(slice(at, at + 1)).mean() for at in at_probes])
        strengths = np.zeros(terms)
        for term in range(terms):
            own = design.of_term(term)
            width = own.stop - own.start
            if (width <= room or not chosen) and np.linalg.eigvalsh(gram[own, own])[0] > 1e-6:
                strengths[term] = _strength(pooled_squares(own) / spread, width)
        if not strengths.any():
            return chosen
        chosen.append(int(strengths.argmax()))
        own = design.of_term(chosen[-1])
        of_values, of_columns = cross[:, own] @ root(own), gram[:, own] @ root(own)
        cross -= of_values @ of_columns.T
        gram -= of_columns @ of_columns.T
        left = np.maximum(left - np.square(of_values).sum(axis=1), 1e-6, dtype=np.float32)
        freedom, room = np.maximum(freedom - of_values.shape[1], 0), room - of_values.shape[1]


def _strength(squares: Floats, width: int) -> float:
    """The sum of the statistics that Benjamini-Hochberg selects, taking them as chi-squared."""
    largest = -np.sort(-squares[squares > stats.chi2.isf(_LEVEL, width)])
    ranks = np.arange(1, len(largest) + 1)
    passing = ranks[stats.chi2.sf(largest, width) <= _LEVEL * ranks / len(squares)]
    return float(largest[: passing.max(initial=0)].sum())
