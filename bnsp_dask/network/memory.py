"""How much memory the largest task of a network fit takes."""

from bnsp_dask.network.schedule import SEGMENT_DRAWS

_SUMMARIES = 2**27  # all the draws of a block of edges, a few times over


def task_bytes(subjects: int, edges: int, binary: bool) -> int:
    rows = subjects if binary else min(subjects, edges + 1)
    preparing = 6 * subjects * edges
    sampling = 3 * rows * (edges + rows) + 4 * SEGMENT_DRAWS * edges
    return max(8 * preparing, 8 * sampling, _SUMMARIES)
