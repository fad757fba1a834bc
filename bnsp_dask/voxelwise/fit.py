"""Voxelwise model averaging, from a cohort store to a result store."""

import dataclasses
import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bnsp_dask.design.coding import Coded
from bnsp_dask.design.participants import load_participants
from bnsp_dask.errors import BnspError, warn_unless_converged
from bnsp_dask.execution.runner import Runner, Stage
from bnsp_dask.storage.beginning import identify
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.location import Location, PathLike
from bnsp_dask.storage.opening import StoreLike, open_kind, open_store
from bnsp_dask.storage.variables import COMPARISON, DIAGNOSTICS, POOLING, VARIABLES
from bnsp_dask.voxelwise import checks, learning
from bnsp_dask.voxelwise.averaging import (
    Averaging,
    choose_method,
)
from bnsp_dask.voxelwise.comparison import MODELS, TEST_SHARES
from bnsp_dask.voxelwise.planning import set_up
from bnsp_dask.voxelwise.pooling import permutation_count
from bnsp_dask.voxelwise.screening import Screened
from bnsp_dask.voxelwise.settings import VoxelwiseSettings
from bnsp_dask.voxelwise.sums import Regressors, fittable_groups, sum_over_subjects
from bnsp_dask.voxelwise.tasks import LEARNING_TASKS, Images, Job

logger = logging.getLogger(__name__)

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
    min_coverage: float | None = None,
    spatial: bool | None = None,
    smoothing: float | None = None,
    connectivity: int | None = None,
    min_cluster: int | None = None,
    split_signs: bool | None = None,
    diagnostics: bool = False,
    compare: bool = False,
    seed: int | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    cluster: PathLike | None = None,
) -> xr.Dataset:
    """Average over all subsets of `terms` at each voxel, and return the maps.

    The arguments are the options of `bnsp voxelwise`, and None stands for the default.
    """
    settings = VoxelwiseSettings.among(locals())
    with Runner(workers, scheduler, cluster) as runner:
        _fit(runner, cohort, settings, Location.of(out), overwrite)
    result = open_store(out)
    warn_unless_converged(result.attrs)
    return result


def _fit(
    runner: Runner, cohort: StoreLike, settings: VoxelwiseSettings, out: Location, overwrite: bool
) -> None:
    source, dataset = open_kind(cohort, "image cohort", "table cohort")
    participants, grid = load_participants(source.location), dataset.attrs["grid"]
    setup = set_up(participants, grid, dataset.sizes["voxel"], settings)
    used, regressors, averaging, smoothing = (
        setup.used,
        setup.regressors,
        setup.averaging,
        setup.smoothing,
    )
    names, adjust, cautions = (
        list(setup.terms.widths),
        list(setup.adjustment.widths),
        setup.cautions,
    )
    zeros = settings.zeros or ("missing" if grid else "value")
    images = Images(source, used, dataset.sizes["voxel"], zeros == "missing")

    check = partial(_check_values, images, regressors, averaging, settings)
    identity = identify("voxelwise result", source.fingerprint, settings.model_dump())
    draft = runner.begin(out, identity, overwrite, [source.location], check, setup.task_bytes)
    if draft is None:
        return
    _noted(cautions)
    _lay_out(draft, dataset, setup.terms, settings, pooled=smoothing is not None)
    draft.put({"design_correlation": regressors.gram[regressors.nuisance :, regressors.nuisance :]})
    draft.save("design", regressors._asdict())
    job = Job(images, draft, settings, grid and grid["affine"], smoothing)
    _run_stages(runner, job, averaging, setup.inclusion == "learned", len(names))
    pooling = None
    if smoothing is not None:
        screened = Screened(**draft.load("screened"))
        cautions += _noted(checks.screening_cautions(screened, names))
        pooling = {
            "smoothing": smoothing,
            "permutations": permutation_count(settings.fdr),
            "held_fixed": [names[term] for term in screened.held_fixed],
        }
    if settings.compare and np.isnan(np.asarray(draft.array("dic")[0])).all():
        cautions += _noted(["no voxel has every subject, so there is nothing to compare"])
    draft.publish(
        {
            "grid": grid,
            "planted": dataset.attrs.get("planted"),
            "zeros": zeros,
            "variants": participants.variants_among(names + adjust, used),
            "seed": settings.seed,
            "g": averaging.g_for(int(used.sum())),
            "inclusion": setup.inclusion,
            "method": choose_method(regressors.term_start, averaging),
            "pooling": pooling,
            "cautions": cautions,
            "adjusted_for": adjust,
            "reference_levels": setup.terms.reference_levels | setup.adjustment.reference_levels,
            "subjects_used": int(used.sum()),
            "subjects_left_out": setup.left_out,
            **_accuracy(draft, images.blocks),
        }
    )


def _noted(cautions: list[str]) -> list[str]:
    for caution in cautions:
        logger.warning("Note: %s.", caution)
    return cautions


def _run_stages(runner: Runner, job: Job, averaging: Averaging, learn: bool, terms: int) -> None:
    draft, blocks = job.draft, job.images.blocks
    runner.run(draft, Stage("Reading voxels", blocks, job.sum_block))
    for number in range(learning.ROUNDS if learn else 0):
        quick = averaging._replace(method="auto", prefer_exact=False, diagnostics=False)
        task = partial(job.learn, quick, number)
        runner.run(draft, Stage(f"Learning the prior, {number + 1}", LEARNING_TASKS, task))
        pip = [draft.load(f"learning/{number}-{n}")["pip"] for n in range(LEARNING_TASKS)]
        averaging = averaging._replace(
            inclusion=learning.improve(np.asarray(averaging.inclusion), np.hstack(pip))
        )
    prior = 0.5 if isinstance(averaging.inclusion, str) else averaging.inclusion
    draft.put({"prior_probability": np.broadcast_to(prior, terms)})
    runner.run(draft, Stage("Fitting voxels", blocks, partial(job.fit_block, averaging)))
    if job.smoothing is not None:
        runner.run(draft, Stage("Screening terms", 1, job.screen))
    runner.run(draft, Stage("Selecting voxels", terms, job.select))
    if job.settings.compare:
        runner.run(draft, Stage("Comparing models", blocks, partial(job.compare_block, averaging)))


def _check_values(
    images: Images, regressors: Regressors, averaging: Averaging, settings: VoxelwiseSettings
) -> None:
    if settings.zeros is None and images.zeros_missing:
        as_read = dataclasses.replace(images, zeros_missing=False)
        spread = np.unique(np.linspace(0, images.blocks - 1, 16).round().astype(int))
        checks.require_rare_zeros(next(as_read.stream(int(block))) for block in spread)
    for block in range(images.blocks):
        sums = sum_over_subjects(regressors, images.stream(block))
        if next(fittable_groups(regressors, sums, averaging.least_subjects), None):
            return
    raise BnspError(
        f"No voxel can be fitted: each is constant, or has under {averaging.least_subjects} subjects. "
        "See --zeros and --min-coverage."
    )


def _lay_out(
    draft: Draft, cohort: xr.Dataset, terms: Coded, settings: VoxelwiseSettings, pooled: bool
) -> None:
    labels: dict[str, Any] = {"term": list(terms.widths), "coefficient": terms.coefficients}
    labels["other_coefficient"] = terms.coefficients
    if settings.compare:
        labels |= {"model": MODELS, "test_share": TEST_SHARES}
    draft.put({str(name): own.values for name, own in cohort.coords.items() if name != "subject"})
    draft.put(labels | {"term_of": np.repeat(labels["term"], list(terms.widths.values()))})
    sizes = {"voxel": cohort.sizes["voxel"]} | {dim: len(values) for dim, values in labels.items()}
    wanted = POOLING * pooled + DIAGNOSTICS * settings.diagnostics + COMPARISON * settings.compare
    for entry in VARIABLES[draft.kind]:
        if not entry.optional or entry in wanted:
            draft.create(entry.path, sizes)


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
