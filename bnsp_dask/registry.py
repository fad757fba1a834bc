"""The one list of analyses, and of the ways to make a cohort. All dispatch goes through it."""

import functools
import pkgutil
from typing import Any

from bnsp_dask.analysis import Analysis
from bnsp_dask.cohort.settings import INGESTS, Ingest
from bnsp_dask.datasets.settings import SIMULATED
from bnsp_dask.errors import BnspError
from bnsp_dask.storage.variables import KINDS

_FOLDERS = (
    "network",
    "voxelwise",
    "screening",
    "network.evaluation.validation",
    "network.evaluation.study",
)

ANALYSES: list[Analysis] = [
    pkgutil.resolve_name(f"bnsp_dask.{folder}.settings:ANALYSIS") for folder in _FOLDERS
]
COHORT_SOURCES: list[Ingest] = [*INGESTS, SIMULATED]


def analysis_of(kind: str) -> Analysis:
    """Find the analysis that writes stores of this kind."""
    for analysis in ANALYSES:
        if analysis.kind == kind:
            return analysis
    raise BnspError(f"This takes the result of an analysis, but the store's kind is '{kind}'.")


def _variables(kind: str) -> Any:
    if any(kind == ingest.kind for ingest in INGESTS):
        return pkgutil.resolve_name("bnsp_dask.cohort.opening:cohort_variables")(kind)
    return analysis_of(kind).load("variables").VARIABLES


for _kind in [each.kind for each in INGESTS] + [each.kind for each in ANALYSES]:
    KINDS[_kind] = functools.partial(_variables, _kind)
