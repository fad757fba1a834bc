"""How much memory the largest task of a network fit takes."""

from bnsp_dask.network.likelihoods import Likelihood
from bnsp_dask.network.schedule import MOST_DRAWS, SEGMENT_DRAWS
from bnsp_dask.network.settings import NetworkSettings
from bnsp_dask.storage.variables import CHUNKS

MOST_HELD = 2**25  # weights. A fit prepares more in tiles
SAMPLED_WEIGHTS = 2**22  # of those, to measure the scans' noise on


def streaming_bytes(scans: int, edges: int) -> tuple[int, int]:
    """Estimate the memory for a block of edges, and for the decomposition."""
    rows = min(scans, edges)
    block = max(4 * scans * CHUNKS["edge"], 8 * SAMPLED_WEIGHTS, 4 * rows * CHUNKS["edge"])
    return 8 * block, 8 * max(4 * rows**2, 3 * min(scans, 1200) * edges)


def task_bytes(
    subjects: int,
    edges: int,
    likelihood: Likelihood,
    settings: NetworkSettings,
    tiled: bool = False,
) -> int:
    """Estimate the largest task's memory. Each figure counts doubles, times the copies held."""
    rows, nodes = min(subjects, edges + 1), round((2 * edges) ** 0.5)
    draws = settings.chains * min(settings.draws or MOST_DRAWS, MOST_DRAWS)
    preparing = 3 * subjects * edges + 4 * subjects * rows
    if tiled:
        preparing = max(streaming_bytes(subjects, edges)) // 8
    sampling = rows * (edges + 8 * subjects) // 2 + SEGMENT_DRAWS * (3 * edges + 16 * subjects)
    if settings.preset == "paper":
        rows = subjects if likelihood.latent else rows
        sampling += 3 * rows * (edges + rows) + 2 * SEGMENT_DRAWS * edges
    summarising = draws * max(6 * CHUNKS["edge"], 9 * nodes * settings.rank, 4 * subjects)
    return 8 * max(preparing, sampling, summarising)


def block_bytes(settings: NetworkSettings) -> int:
    """Estimate the memory for checking the draws of a block of edges."""
    return 48 * settings.chains * min(settings.draws or MOST_DRAWS, MOST_DRAWS) * CHUNKS["edge"]


def kept_bytes(values: int, settings: NetworkSettings) -> int:
    """Estimate the bytes that chains in memory add, if they keep so many values of each draw."""
    return 8 * 5 * settings.chains * min(settings.draws or MOST_DRAWS, MOST_DRAWS) * values
