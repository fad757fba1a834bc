"""The regressions of a voxelwise fit: one of all the terms, and one more for each contrast.

In a contrast's, its column's levels are recoded as the contrast and the rest, and the rest is in
every model. So its probability is that these levels differ, whatever the others do.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bnsp_dask.arrays import Floats
from bnsp_dask.design.contrasts import Contrast, read_contrast
from bnsp_dask.design.design import Design
from bnsp_dask.errors import BnspError, named
from bnsp_dask.voxelwise.sums import Regressors, make_regressors


class Regression(NamedTuple):
    terms: dict[str, Floats]  # each one's columns; a contrast comes first
    adjustment: Floats
    parents: dict[str, list[str]]

    def regressors(self, design: Design, noise: Floats | None = None) -> Regressors:
        number = {name: n for n, name in enumerate(self.terms)}
        intercepts = (number[name] for name, bases in design.terms.coding.items() if not bases)
        return make_regressors(
            np.hstack(list(self.terms.values())),
            [block.shape[1] for block in self.terms.values()],
            self.adjustment,
            noise,
            links=[(number[a], number[b]) for a, needed in self.parents.items() for b in needed],
            intercept=next(intercepts, -1),
            nesting=design.nesting,
        )


def plan_regressions(design: Design, contrasts: Sequence[str]) -> list[Regression]:
    first = Regression(design.terms.blocks, design.adjustment.matrix, design.parents)
    if taken := [text for text in contrasts if text in (*first.terms, *design.terms.coefficients)]:
        raise BnspError(
            f"{named('contrast', taken[0])} is mapped already. A contrast compares levels, as in "
            "site[C] - site[B]."
        )
    levels = design.terms.levels | design.adjustment.levels
    read = (read_contrast(text, levels) for text in dict.fromkeys(contrasts))
    return [first, *(_with_contrast(design, contrast) for contrast in read)]


def _with_contrast(design: Design, contrast: Contrast) -> Regression:
    terms, fixed, replaced = design.terms.blocks, design.adjustment.blocks, contrast.column
    along, rest = contrast.split((terms if replaced in terms else fixed).pop(replaced))
    parents = {
        name: [contrast.name if each == replaced else each for each in needed]
        for name, needed in design.parents.items()
    }
    return Regression({contrast.name: along} | terms, np.hstack([*fixed.values(), rest]), parents)
