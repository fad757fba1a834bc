"""Whether the chains have converged (Vehtari et al. 2021)."""

from typing import Any

import numpy as np

from bnsp_dask.arrays import Floats

MOST_EDGES = 0.95
RHAT_FOR_MOST = 1.01
RHAT_FOR_ALL = 1.05
ESS_FOR_MOST = 400
# R-hat is undefined for an indicator that never moves, so chains' means are compared instead.
NODE_DISAGREEMENT = 0.1


def verdict(rhat: Floats, ess: Floats, node_probabilities: Floats | None = None) -> dict[str, Any]:
    """A result's attributes on convergence. Node probabilities are on (chain, node)."""
    fitted = np.isfinite(rhat)
    rhat, ess, disagreement = rhat[fitted], ess[fitted], 0.0
    if node_probabilities is not None:
        disagreement = np.abs(node_probabilities - node_probabilities.mean(axis=0)).max()
    faults = []
    if rhat.max() > RHAT_FOR_ALL:
        faults.append(f"the largest R-hat is above {RHAT_FOR_ALL}")
    if (share := np.mean(rhat <= RHAT_FOR_MOST)) < MOST_EDGES:
        faults.append(f"R-hat is above {RHAT_FOR_MOST} for {1 - share:.0%} of edges")
    if (share := np.mean(ess >= ESS_FOR_MOST)) < MOST_EDGES:
        faults.append(f"{1 - share:.0%} of edges have under {ESS_FOR_MOST} effective draws")
    if disagreement > NODE_DISAGREEMENT:
        faults.append(f"a chain is {disagreement:.2f} from the mean on a region's probability")
    return {
        "converged": not faults,
        "convergence_faults": faults,
        "max_rhat": float(rhat.max()),
        "min_ess": float(ess.min()),
    }
