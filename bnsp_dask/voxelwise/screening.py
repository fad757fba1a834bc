"""Which terms may matter anywhere. Only these get a test and a learned prior.

Each is then measured with the others held fixed. Left in the noise, a real effect would leak into
every term correlated with it, and adjusting for all terms would cost too many degrees of freedom.
All terms share one set of null maps here, and so the time is linear in their number.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.numerics.discoveries import benjamini_hochberg
from bnsp_dask.spaces.space import Pooler
from bnsp_dask.voxelwise.correlation_maps import CorrelationMaps
from bnsp_dask.voxelwise.kernels.maps import MAPS_AT_ONCE
from bnsp_dask.voxelwise.linkage import linked_set
from bnsp_dask.voxelwise.neighbours import Neighbours
from bnsp_dask.voxelwise.sums import Regressors
from bnsp_dask.voxelwise.term_test import strengths, tail_pvalues

LENIENT = 0.2  # a q-value, for these p-values are rough
_NULL_MAPS = 128
_MOST_OF_DOF = 0.5
_CLOSE, _CLEAR = 0.7, 0.01  # a correlation, and a corrected p-value


class Screened(NamedTuple):
    held_fixed: Integers  # terms that may matter, and their parents
    unheld: Integers  # others: doubtful, or they would use up the dof or hide a held one's effect
    pvalues: Floats  # (term): rough, and only of use for the other terms
    lead: Integers  # (term): the term that stands for its linked set, or else itself
    set_probability: Floats  # (term): that it is the one in its set with the effect

    @classmethod
    def nothing(cls, terms: int) -> "Screened":
        none = np.zeros(0, int)
        return cls(none, none, np.ones(terms), np.arange(terms), np.ones(terms))

    def candidates(self, regressors: Regressors) -> list[int]:
        """List the terms that may matter, with their parents."""
        terms = [*self.held_fixed.tolist(), *self.unheld.tolist()]
        return sorted({each for term in terms for each in (term, *regressors.parents_of(term))})

    def without(self, failed: Iterable[int], regressors: Regressors) -> "Screened":
        """Let go of terms that their own tests found nothing for, unless another needs them."""
        kept = set(self.candidates(regressors)) - set(failed)
        kept |= {parent for term in kept for parent in regressors.parents_of(term)}
        held, unheld = (x[np.isin(x, list(kept))] for x in (self.held_fixed, self.unheld))
        linked = np.isin(self.lead, [*held, *unheld])
        lead = np.where(linked, self.lead, np.arange(len(linked)))
        return Screened(held, unheld, self.pvalues, lead, np.where(linked, self.set_probability, 1))

    def held_for(self, term: int, regressors: Regressors) -> list[int]:
        """List what a term is measured beside: its parents, and the held terms but its own."""
        own = (term, self.lead[term])
        held = (*regressors.parents_of(term), *self.held_fixed.tolist())
        return [each for each in dict.fromkeys(held) if each not in own]


def screen_terms(
    maps: CorrelationMaps,
    poolers: Sequence[Pooler],
    level: float,
    first_held: bool = False,
) -> Screened:
    """Choose the terms to hold fixed by forward selection, and find each one's linked set.

    An interaction is judged given its parents, and brings them with it.
    """
    regressors, terms = maps.regressors, len(maps.regressors.widths)
    level, (costs, room) = max(level, LENIENT), _costs(regressors)
    held = [0] if first_held else []

    def affordable(term: int) -> bool:
        return costs[list({*held, term, *regressors.parents_of(term)})].sum().round(6) <= room

    def stands_apart(term: int) -> bool:
        """Holding two close terms hides an effect, unless each clearly adds to the other."""
        for other in set(held) - set(regressors.parents_of(term)):
            rest = [each for each in held if each != other]
            if maps.without_voxels().given(rest).closeness(term, other) > _CLOSE and (
                pvalues[term] * terms > _CLEAR
                or judge.pvalues(maps.given([*rest, term]), [other])[0] * terms > _CLEAR
            ):
                return False
        return True

    while True:
        judge = _Judge(maps.given(held), poolers)
        pvalues, before = np.zeros(terms), len(held)
        hopeful = [term for term in range(terms) if term not in held]
        # Only the hopeful terms are judged again after each choice, and all once none is left.
        while hopeful:
            pvalues[hopeful] = judge.pvalues(maps.given(held), hopeful)
            qvalues = benjamini_hochberg(pvalues)
            hopeful = [term for term in hopeful if qvalues[term] <= level]
            # To be held, it must pass without the held terms' help, or each would let in the next.
            free = np.setdiff1d(range(terms), held)
            clear = np.intersect1d(free[benjamini_hochberg(pvalues[free]) <= level], hopeful)
            ranked = filter(affordable, sorted(clear.tolist(), key=lambda term: pvalues[term]))
            if (best := next(filter(stands_apart, ranked), None)) is None:
                break
            held += [each for each in (*regressors.parents_of(best), best) if each not in held]
            pvalues[held], hopeful = 0, [term for term in hopeful if term not in held]
        if len(held) == before:
            break
    lead, probability, taken, unheld = np.arange(terms), np.ones(terms), set(held), []

    def link(term: int) -> int:
        """Find a term's set, and give the member that stands for it."""
        members, shares = linked_set(maps, held, term, taken | {term}, judge.neighbours)
        pvalues[[term, *members[1:]]] = 1  # a set counts once, by its own test
        lead[members], probability[members] = members[0], shares
        taken.update(members.tolist())
        return int(members[0])

    for at in range(int(first_held), len(held)):
        held[at] = link(held[at])
    for term in sorted(hopeful, key=lambda term: pvalues[term]):
        if term not in taken:
            unheld.append(link(term))
    return Screened(np.array(held, int), np.array(unheld, int), pvalues, lead, probability)


class _Judge:
    """The null maps of random columns, given some terms. They take the noise to be equal."""

    def __init__(self, maps: CorrelationMaps, poolers: Sequence[Pooler]) -> None:
        self._maps, self._null = maps, dict[int, Floats]()
        self.neighbours = Neighbours.measure(poolers, maps.probes())

    def pvalues(self, maps: CorrelationMaps, terms: list[int]) -> Floats:
        pvalues = dict.fromkeys(terms, 1.0)
        for batch, z in maps.in_batches(terms):
            null = self._null_statistics(z.shape[2])
            observed = strengths(self.neighbours.statistics(z), null)
            pvalues.update(zip(batch, tail_pvalues(observed, strengths(null, null)), strict=True))
        return np.array(list(pvalues.values()))

    def _null_statistics(self, width: int) -> Floats:
        if width not in self._null:
            # The same for any seed, as they decide only which terms are looked at closely.
            rng, at_once = np.random.default_rng(0), max(MAPS_AT_ONCE // width, 8)
            batches = (
                self._maps.random(at_once, width, rng) for _ in range(0, _NULL_MAPS, at_once)
            )
            self._null[width] = np.concatenate([self.neighbours.statistics(z) for z in batches], -1)
        return self._null[width]


def _costs(regressors: Regressors) -> tuple[Floats, float]:
    """Give the degrees of freedom between families that each term uses, and those to spare."""
    between = 1 - regressors.share_within("family")
    costs = np.add.reduceat(between[regressors.nuisance :], regressors.term_start[:-1])
    room = regressors.nesting.families - between[: regressors.nuisance].sum()
    return costs.round(6), round(_MOST_OF_DOF * room, 6)
