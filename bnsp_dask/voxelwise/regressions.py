"""The regressions of a voxelwise fit: one of all the terms, and others for single maps.

In a contrast's, its column's levels are recoded as the contrast and the rest, and the rest is in
every model. So its probability is that these levels differ, whatever the others do. The intercept
has its own too, as the g-prior would take a large mean for noise, and so hide the other terms.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bnsp_dask.arrays import Floats
from bnsp_dask.design.coding import redundant_columns
from bnsp_dask.design.contrasts import Contrast, read_contrast
from bnsp_dask.design.design import Design
from bnsp_dask.design.terms import INTERCEPT
from bnsp_dask.errors import BnspError, named
from bnsp_dask.voxelwise.sums import Regressors, make_regressors


class Regression(NamedTuple):
    terms: dict[str, Floats]  # each one's columns; the one that it is for comes first
    adjustment: Floats
    parents: dict[str, list[str]]
    of_mean: bool = False
    of_contrast: bool = False

    def regressors(self, design: Design, noise: Floats | None = None) -> Regressors:
        number = {name: n for n, name in enumerate(self.terms)}
        regressors = make_regressors(
            np.hstack(list(self.terms.values())),
            [block.shape[1] for block in self.terms.values()],
            self.adjustment,
            noise,
            links=[(number[a], number[b]) for a, needed in self.parents.items() for b in needed],
            of_mean=self.of_mean,
            nesting=design.nesting,
        )
        if self.of_contrast:  # its coefficient is a difference already
            regressors.steps[0] = 1
        return regressors


def plan_regressions(design: Design, contrasts: Sequence[str]) -> list[Regression]:
    """List the regressions. The result has all the first one's terms, and each other's first."""
    if taken := [x for x in contrasts if x in (*design.terms.widths, *design.terms.coefficients)]:
        raise BnspError(
            f"{named('contrast', taken[0])} is mapped already. A contrast compares levels, as in "
            "site[C] - site[B]."
        )
    terms = {name: x for name, x in design.terms.blocks.items() if design.terms.coding[name]}
    regressions = [Regression(terms, design.adjustment.matrix, design.parents)] if terms else []
    if len(terms) < len(design.terms.widths):
        regressions.append(_for_mean(design, terms))
    levels = design.terms.levels | design.adjustment.levels
    read = (read_contrast(text, levels) for text in dict.fromkeys(contrasts))
    return regressions + [_for_contrast(design, dict(terms), contrast) for contrast in read]


def _for_mean(design: Design, terms: dict[str, Floats]) -> Regression:
    """Adjust the mean for the other terms too, if there is room. They only lessen its noise."""
    fixed = np.hstack([design.adjustment.matrix, *terms.values()])
    if fixed.shape[1] > design.nesting.families / 2:
        fixed = design.adjustment.matrix
    fixed = np.delete(fixed, redundant_columns(fixed), axis=1)
    return Regression({INTERCEPT: design.terms.blocks[INTERCEPT]}, fixed, {}, of_mean=True)


def _for_contrast(design: Design, terms: dict[str, Floats], contrast: Contrast) -> Regression:
    """An interaction of the column does not need the contrast: it may be of other levels."""
    fixed, column = design.adjustment.blocks, contrast.column
    along, rest = contrast.split((terms if column in terms else fixed).pop(column))
    parents = {name: [x for x in needed if x != column] for name, needed in design.parents.items()}
    return Regression(
        {contrast.name: along} | terms,
        np.hstack([*fixed.values(), rest]),
        parents,
        of_contrast=True,
    )


def by_term(parts: Sequence[Any]) -> NDArray[Any]:
    """Join the first regression's values for its terms, and each other's for its first."""
    return np.concatenate([parts[0], *(part[:1] for part in parts[1:])])
