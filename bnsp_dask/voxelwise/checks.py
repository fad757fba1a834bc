"""What is checked before any voxel is fitted."""

import numpy as np
import pandas as pd

from bnsp_dask.arrays import Floats, Mask
from bnsp_dask.design.dependence import Nesting
from bnsp_dask.design.design import Design
from bnsp_dask.errors import BnspError, listing, named, refuse_if_any
from bnsp_dask.voxelwise.evidence import LEAST_TO_FLIP, least_to_stand_out
from bnsp_dask.voxelwise.kernels.problem import SINGULAR
from bnsp_dask.voxelwise.screening import Screened
from bnsp_dask.voxelwise.sums import Regressors

LINKED, _LEAKS = 0.8, 0.3  # correlations
_MOST_PAIRS = 5  # that are named one by one
RARE = 5  # subjects


def regressor_cautions(regressors: Regressors, terms: list[str], design: Design) -> list[str]:
    """List what makes maps harder to read, though not wrong.

    Terms that repeat each other in part, as in one level, are refused.
    """
    names, pairs = np.array(terms[: len(regressors.widths)]), _close_pairs(regressors)
    refuse_if_any(
        (
            f"{names[a]} and {names[b]}"
            for a, b, (most, least) in pairs
            if 1 - most**2 < SINGULAR <= 1 - least**2
        ),
        "These terms repeat each other in part, as in one level. Leave out one of each pair:",
    )
    cautions = [
        f"{names[a]} and {names[b]} are linked (correlation {most:.2f}), and may share one "
        "effect's evidence"
        for a, b, (most, _) in pairs
    ]
    if len(pairs) > _MOST_PAIRS:
        linked = names[np.unique([pair[:2] for pair in pairs])]
        cautions = [
            f"{len(linked)} terms are each linked to another, by a correlation above {LINKED}, and "
            f"may share one effect's evidence: {listing(linked)}"
        ]
    if not regressors.crowded and (collinear := collinear_terms(regressors)).any():
        cautions.append(f"{listing(names[collinear])} are collinear, or nearly so")
    columns = dict.fromkeys(basis.column for term in design.terms.coding.values() for basis in term)
    return cautions + [caution for name in columns for caution in _rare_levels(design.table[name])]


def flipping_cautions(families: Floats, names: list[str], nesting: Nesting) -> list[str]:
    """Name the terms that rest on too few subjects or families for their signs to be flipped."""
    least = least_to_stand_out(len(names)) if nesting.is_dependent else LEAST_TO_FLIP
    few = listing(np.array(names)[families < least])
    if few and nesting.is_dependent:
        return [f"so few people or families decide {few} that the test can find little or nothing"]
    if few:
        return [
            f"so few subjects decide {few} that the test must take them to be as noisy as the rest"
        ]
    return []


def require_groups(design: Design, compare: bool) -> None:
    """Refuse dependent scans that cannot be fitted as such."""
    nesting, column = design.nesting, design.grouped_by
    if nesting.is_dependent and compare:
        raise BnspError(
            f"{named('compare', True)} holds out single scans, and so needs independent ones. "
            f"Choose one scan a family with {named('where')}."
        )
    if nesting.has_relatives and nesting.families <= LEAST_TO_FLIP:
        raise BnspError(
            f"{column} has {nesting.families} groups, and random intercepts need over "
            f"{LEAST_TO_FLIP}. Pass {named('groups', 'none')}, and {named('adjust', column)} if "
            "they differ."
        )


def screening_cautions(
    screened: Screened, regressors: Regressors, names: list[str], passed: Mask
) -> list[str]:
    """Name the linked sets that have passed their test, and effects that may leak into others."""
    cautions, leads = [], np.append(screened.held_fixed, screened.unheld)
    found = leads[passed[leads]]
    for lead in found:
        (members,) = np.nonzero(screened.lead == lead)
        if len(members) > 1:
            likeliest = members[np.argsort(-screened.set_probability[members], kind="stable")]
            cautions.append(
                f"one of {listing(names[n] for n in likeliest)} has an effect, but the data cannot "
                "tell which, so they share one map"
            )
    leaks = [
        (term, other)
        for term in np.intersect1d(screened.unheld, found)
        for other in found
        if other != term and _largest_correlation(regressors, term, other) > _LEAKS
    ]
    if leaks:
        leaking, showing = map(np.unique, zip(*leaks, strict=True))
        cautions.append(
            f"{listing(names[n] for n in leaking)} could not be held fixed, so "
            f"{listing(names[n] for n in showing)} may show its effect. To rule that "
            "out, adjust for it"
        )
    return cautions


def _largest_correlation(regressors: Regressors, term: int, other: int) -> float:
    """Give the largest correlation of one term's column with the other's."""
    gram = regressors.gram[regressors.nuisance :, regressors.nuisance :]
    return float(np.abs(gram[regressors.of_term(term), regressors.of_term(other)]).max())


def _close_pairs(regressors: Regressors) -> list[tuple[int, int, tuple[float, float]]]:
    """Find linked terms, with their largest and least canonical correlations."""
    terms, leads = range(len(regressors.term_start) - 1), regressors.term_start[:-1]
    columns = np.hstack(
        [np.linalg.qr(regressors.columns[:, regressors.of_term(term)]).Q for term in terms]
    )
    gram, pairs = columns.T @ columns, []
    bounds = np.add.reduceat(np.add.reduceat(gram**2, leads), leads, axis=1)
    for a, b in np.argwhere(np.triu(bounds > LINKED**2, 1)).tolist():
        block = gram[regressors.of_term(a), regressors.of_term(b)]
        sizes = np.abs(block[0]) if block.size == 1 else np.linalg.svd(block, compute_uv=False)
        if sizes[0] > LINKED:
            pairs.append((a, b, (sizes[0], sizes[-1] if block.shape[0] == block.shape[1] else 0.0)))
    return pairs


def _rare_levels(column: pd.Series) -> list[str]:
    counts = column.value_counts()
    if not pd.api.types.is_numeric_dtype(column):
        rare = counts[counts < RARE]
        return [
            f"level {level} of {column.name} has only {n} subjects" for level, n in rare.items()
        ]
    others = counts.sum() - counts.iloc[0]
    return (
        [f"only {others} subjects differ from the rest in {column.name}"] if others < RARE else []
    )


def collinear_terms(regressors: Regressors) -> Mask:
    """Find the terms that several others nearly determine, as parts do their total.

    Equally good models then differ in many terms at once, and a sampler may see only one.
    """
    gram = regressors.gram[regressors.nuisance :, regressors.nuisance :]
    left_by_all = 1 / np.diag(np.linalg.inv(gram + 1e-10 * np.eye(len(gram))))
    left_by_nearest = 1 - (gram**2 - np.eye(len(gram))).max(axis=1)
    return np.logical_or.reduceat(left_by_all < 0.05 * left_by_nearest, regressors.term_start[:-1])


def require_full_model(regressors: Regressors) -> None:
    subjects, size = regressors.matrix.shape
    if size > subjects - 2 or np.linalg.eigvalsh(regressors.gram)[0] < SINGULAR:
        raise BnspError(
            f"{named('compare', True)} needs a full model, but the terms are collinear or too many."
        )
