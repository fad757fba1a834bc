"""The last task of a voxelwise fit: some terms' q-values, findings, clusters and p-values."""

from collections.abc import Iterator

import numpy as np
from scipy.special import expit

from bnsp_dask.arrays import Floats
from bnsp_dask.numerics.discoveries import bayesian_qvalues
from bnsp_dask.spaces.space import MappedSpace
from bnsp_dask.voxelwise import discoveries
from bnsp_dask.voxelwise.familywise import familywise_pvalues
from bnsp_dask.voxelwise.selection import number_clusters
from bnsp_dask.voxelwise.tasks import Tasks
from bnsp_dask.voxelwise.term_test import chance_of_mattering
from bnsp_dask.voxelwise.tile_tasks import Place
from bnsp_dask.voxelwise.variables import TERMS_TO_A_FILE


def select(tasks: Tasks, places: list[Place], task: int) -> None:
    draft, settings = tasks.draft, tasks.settings
    span = slice(task * TERMS_TO_A_FILE, (task + 1) * TERMS_TO_A_FILE)
    terms, pip = range(len(places))[span], draft.read("pip", span)
    if settings.tests_terms:
        qvalue = np.array(
            list(_qvalues(tasks, places[span], draft.load("terms")["qvalues"][span], pip))
        )
    else:
        qvalue = np.array([bayesian_qvalues(1 - each) for each in pip])
    significant, clusters = qvalue <= settings.fdr, np.zeros(pip.shape, np.int32)
    if significant.any() and isinstance(space := tasks.space(), MappedSpace):
        for at in np.flatnonzero(significant.any(axis=1)):
            signs = _signs(tasks, terms[at], pip[at])
            clusters[at] = number_clusters(space, significant[at], signs, settings)
    maps = {"qvalue": qvalue, "significant": significant, "cluster": clusters}
    if settings.familywise:
        scores = np.array([draft.load(f"enhanced/{term}")["scores"] for term in terms])
        largest, unknown = draft.load("largest"), np.isnan(scores + pip)
        within = np.array(list(map(familywise_pvalues, scores, largest["within"][span])))
        across = familywise_pvalues(scores, largest["across"])
        maps["familywise_p"] = np.where(unknown, np.nan, within)
        maps["familywise_p_across_terms"] = np.where(unknown, np.nan, across)
    for name, values in maps.items():
        draft.write(name, span, values)


def _qvalues(
    tasks: Tasks, places: list[Place], term_qvalues: Floats, pips: Floats
) -> Iterator[Floats]:
    """Give each term's q-values. A member of a linked set gets those of the set."""
    draft, blocks = tasks.draft, range(len(tasks.cohort.blocks))
    regressions = {place.regression for place in places}
    leads = {number: tasks.screened(number).lead for number in regressions}
    odds = {n: [draft.load(f"odds/{n}-{block}") for block in blocks] for n in regressions}
    for (regression, term), term_qvalue, pip in zip(places, term_qvalues, pips, strict=True):
        lead = leads[regression][term]
        if f"term{lead}" not in odds[regression][0]:  # it matters nowhere
            yield np.maximum(1 - pip, term_qvalue)
            continue
        log_odds = np.hstack([block[f"term{lead}"] for block in odds[regression]])
        tested, qvalues = np.isfinite(log_odds + pip), np.full(len(pip), np.nan)
        false_counts = draft.load(f"prior/{regression}-{lead}")["false_counts"]
        qvalues[tested] = discoveries.voxel_qvalues(log_odds[tested], false_counts)
        chance = expit(log_odds) * chance_of_mattering(term_qvalue)
        yield discoveries.with_term(qvalues, chance, term_qvalue)


def _signs(tasks: Tasks, term: int, pip: Floats) -> Floats:
    draft = tasks.draft
    if tasks.settings.tests_terms:
        return draft.read("z_score", term)
    (columns,) = np.nonzero(draft.read("term_of") == draft.read("term")[term])
    # Several levels have no one sign.
    return draft.read("effect_mean", int(columns[0])) if len(columns) == 1 else pip
