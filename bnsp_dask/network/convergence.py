"""Whether the chains have converged (Vehtari et al. 2021)."""

from typing import Any

import numpy as np

from bnsp_dask.numerics.jit import Floats

MOST_EDGES = 0.95
RHAT_FOR_MOST = 1.01
RHAT_FOR_ALL = 1.05
ESS_FOR_MOST = 400
# R-hat is undefined for an indicator that never moves, so chains' means are compared instead.
NODE_DISAGREEMENT = 0.15


def diagnose_edges(effects: Floats) -> dict[str, Floats]:
    """R-hat and bulk effective sample size, from draws on (chain, draw, edge)."""
    from arviz_stats.base import array_stats  # slow to import

    fitted = np.isfinite(effects[0, 0])
    by_edge = np.ascontiguousarray(np.moveaxis(effects[..., fitted], -1, 0), dtype=np.float64)
    rhat, ess = np.full((2, len(fitted)), np.nan)
    if fitted.any():
        rhat[fitted], ess[fitted] = array_stats.rhat(by_edge), array_stats.ess(by_edge)
    return {"rhat": rhat, "ess": ess}


def verdict(rhat: Floats, ess: Floats, node_probabilities: Floats) -> dict[str, Any]:
    """A result's attributes on convergence. Node probabilities are on (chain, node)."""
    fitted = np.isfinite(rhat)
    rhat, ess = rhat[fitted], ess[fitted]
    disagreement = np.abs(node_probabilities - node_probabilities.mean(axis=0)).max()
    faults = []
    if rhat.max() > RHAT_FOR_ALL:
        faults.append(f"the largest R-hat is above {RHAT_FOR_ALL}")
    if (share := np.mean(rhat <= RHAT_FOR_MOST)) < MOST_EDGES:
        faults.append(f"R-hat is above {RHAT_FOR_MOST} for {1 - share:.0%} of edges")
    if (share := np.mean(ess >= ESS_FOR_MOST)) < MOST_EDGES:
        faults.append(f"{1 - share:.0%} of edges have under {ESS_FOR_MOST} effective draws")
    if disagreement > NODE_DISAGREEMENT:
        faults.append(f"a chain is {disagreement:.2f} from the rest on a region's probability")
    return {
        "converged": not faults,
        "convergence_faults": faults,
        "max_rhat": float(rhat.max()),
        "min_ess": float(ess.min()),
    }
