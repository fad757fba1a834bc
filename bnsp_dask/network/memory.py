"""How much memory the largest task of a network fit takes."""

from bnsp_dask.network.likelihoods import Likelihood
from bnsp_dask.network.schedule import MOST_DRAWS, SEGMENT_DRAWS
from bnsp_dask.network.settings import NetworkSettings
from bnsp_dask.storage.variables import CHUNKS


def task_bytes(subjects: int, edges: int, likelihood: Likelihood, settings: NetworkSettings) -> int:
    """Estimate the largest task's memory. Each figure counts doubles, times the copies held."""
    rows, nodes = min(subjects, edges + 1), round((2 * edges) ** 0.5)
    draws = settings.chains * min(settings.draws or MOST_DRAWS, MOST_DRAWS)
    preparing = 3 * subjects * edges + 4 * subjects * rows
    sampling = rows * (edges + 8 * subjects) // 2 + SEGMENT_DRAWS * (3 * edges + 16 * subjects)
    if settings.preset == "paper":
        rows = subjects if likelihood.latent else rows
        sampling += 3 * rows * (edges + rows) + 2 * SEGMENT_DRAWS * edges
    summarising = draws * max(6 * CHUNKS["edge"], 9 * nodes * settings.rank, 4 * subjects)
    return 8 * max(preparing, sampling, summarising)


def kept_bytes(values: int, settings: NetworkSettings) -> int:
    """Estimate the bytes that chains in memory add, if they keep so many values of each draw."""
    return 8 * 5 * settings.chains * min(settings.draws or MOST_DRAWS, MOST_DRAWS) * values
