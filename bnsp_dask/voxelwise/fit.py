"""Voxelwise model averaging, from a cohort store to a result store."""

import itertools
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bnsp_dask.covariates import (
    Coded,
    code_terms,
    complete_subjects,
    require_enough_subjects,
    require_independent,
    select_columns,
)
from bnsp_dask.errors import BnspError, listing, refuse_if_any, warn_unless_converged
from bnsp_dask.execution.runner import Runner, Stage
from bnsp_dask.storage.draft import Draft, begin
from bnsp_dask.storage.location import Location, PathLike
from bnsp_dask.storage.opening import StoreLike, open_kind, open_store
from bnsp_dask.storage.participants import read_participants
from bnsp_dask.storage.variables import VARIABLES, chunk_count
from bnsp_dask.voxelwise.averaging import (
    EXACT_IS_FASTER,
    choose_method,
    make_design,
    make_problem,
    sum_over_subjects,
    tangled_terms,
)
from bnsp_dask.voxelwise.kernels.problem import SINGULAR, Problem
from bnsp_dask.voxelwise.settings import VoxelwiseSettings
from bnsp_dask.voxelwise.tasks import Job, read_block

logger = logging.getLogger(__name__)

MOST_COLUMNS = 1000
# A fit has not converged if more than this share of voxels have an error beyond this.
UNSETTLED_SHARE, UNSETTLED_ERROR = 0.01, 0.1


def fit_voxelwise(
    cohort: StoreLike,
    terms: str | Sequence[str],
    out: PathLike,
    *,
    adjust: str | Sequence[str] | None = None,
    fdr: float | None = None,
    preset: str | None = None,
    g: float | None = None,
    inclusion: str | float | None = None,
    method: str | None = None,
    zeros: str | None = None,
    seed: int | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> xr.Dataset:
    """Average over all subsets of `terms` at each voxel, and return the maps.

    The arguments are the options of `bnsp voxelwise`, and None stands for the default.
    """
    settings = VoxelwiseSettings.among(locals())
    with Runner(workers, scheduler) as runner:
        _fit(runner, cohort, settings, Location.of(out), overwrite)
    result = open_store(out)
    warn_unless_converged(result.attrs)
    return result


def _fit(
    runner: Runner, cohort: StoreLike, settings: VoxelwiseSettings, out: Location, overwrite: bool
) -> None:
    source, images = open_kind(cohort, "image cohort")
    table = read_participants(source.location)
    term_names, adjust_names = _select(table, settings)
    used, left_out = complete_subjects(table, term_names + adjust_names)
    terms, adjustment = code_terms(table[used], term_names), code_terms(table[used], adjust_names)
    subjects = int(used.sum())
    _check_design(subjects, terms, adjustment)

    paper = settings.preset == "paper"
    g = settings.g or float(max(subjects, len(term_names) ** 2) if paper else subjects)
    inclusion = settings.inclusion or (0.5 if paper else "beta-binomial")
    design = make_design(terms.matrix, terms.widths.values(), adjustment.matrix)
    problem = make_problem(design, g, inclusion)
    _require_distinct(problem, term_names)
    method = choose_method(problem, settings.method or ("birth-death" if paper else "auto"))

    blocks = chunk_count("voxel", images.sizes["voxel"])
    if (tangled := tangled_terms(problem)).any() and len(term_names) > EXACT_IS_FASTER:
        effect = "all models are enumerated" if method == "exact" else "sampling may miss models"
        names = listing(np.array(term_names)[tangled])
        logger.warning("Other terms nearly determine %s, so %s.", names, effect)

    def require_a_voxel() -> None:
        batches = (read_block(source, used, number, settings.zeros) for number in range(blocks))
        if all(np.isnan(sum_over_subjects(design, each).lengths).all() for each in batches):
            raise BnspError(
                "No voxel can be fitted: each is constant, or is missing in some subject. "
                "If zeros are real values in these images, run with --zeros value."
            )

    draft = begin(
        out,
        "voxelwise result",
        source.fingerprint,
        settings.model_dump(),
        overwrite,
        require_a_voxel,
    )
    if draft is None:
        return
    _lay_out(draft, images, terms)
    draft.save("design", design._asdict())
    draft.save("problem", problem._asdict())
    draft.save("subjects", {"used": used})
    job = Job(source, draft, settings, method)
    runner.run(draft, Stage("Fitting voxels", blocks, job.fit_block))
    runner.run(draft, Stage("Selecting voxels", len(term_names), job.select_voxels))
    draft.publish(
        {
            "grid": images.attrs["grid"],
            "seed": settings.seed,
            "g": g,
            "inclusion": inclusion,
            "method": method,
            "adjusted_for": adjust_names,
            "reference_levels": terms.reference_levels | adjustment.reference_levels,
            "subjects_used": subjects,
            "subjects_left_out": left_out,
            **_accuracy(draft, blocks),
        }
    )


def _accuracy(draft: Draft, blocks: int) -> dict[str, Any]:
    errors = np.concatenate([draft.load(f"errors/{n}")["largest"] for n in range(blocks)])
    errors = errors[np.isfinite(errors)]
    share = np.mean(errors > UNSETTLED_ERROR)
    fault = f"at {share:.0%} of voxels a probability is uncertain by more than {UNSETTLED_ERROR}"
    return {
        "voxels_fitted": len(errors),
        "max_pip_error": float(errors.max()),
        "converged": bool(share <= UNSETTLED_SHARE),
        "convergence_faults": [] if share <= UNSETTLED_SHARE else [fault],
    }


def _select(table: pd.DataFrame, settings: VoxelwiseSettings) -> tuple[list[str], list[str]]:
    """A wildcard among the terms passes over the adjustment covariates."""
    terms, adjust = select_columns(table, settings.terms), select_columns(table, settings.adjust)
    both = [name for name in adjust if name in settings.terms]
    terms = [name for name in terms if name not in adjust]
    if both or not terms:
        raise BnspError(f"{listing(both or adjust)} cannot be both a term and adjusted for.")
    return terms, adjust


def _check_design(subjects: int, terms: Coded, adjustment: Coded) -> None:
    require_enough_subjects(subjects, adjustment, spare=3)
    room = subjects - len(adjustment.coefficients) - 3
    refuse_if_any(
        (f"{term} has {width + 1}" for term, width in terms.widths.items() if width > room),
        f"Some terms have too many levels for {subjects} subjects:",
    )
    if len(terms.coefficients) > MOST_COLUMNS:
        raise BnspError(
            f"The terms make {len(terms.coefficients)} columns, and the limit is {MOST_COLUMNS}."
        )
    require_independent(adjustment, terms)


def _require_distinct(problem: Problem, terms: list[str]) -> None:
    owners = np.repeat(terms, np.diff(problem.term_start))
    alike = np.argwhere(np.triu(1 - problem.gram**2 < SINGULAR, 1))
    refuse_if_any(
        dict.fromkeys(itertools.starmap("{} and {}".format, owners[alike])),
        "These terms carry the same information. Leave out one of each pair:",
    )


def _lay_out(draft: Draft, images: xr.Dataset, terms: Coded) -> None:
    draft.put({name: images[name].values for name in "ijkxyz"})
    draft.put({"term": list(terms.widths), "coefficient": terms.coefficients})
    sizes = {
        "voxel": images.sizes["voxel"],
        "term": len(terms.widths),
        "coefficient": len(terms.coefficients),
    }
    for entry in VARIABLES[draft.kind]:
        draft.create(entry.path, sizes)
