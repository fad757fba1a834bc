"""Distances along a graph, as far as a reach."""

import numpy as np

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.numerics.jit import kernel


@kernel
def within_reach(
    starts: Integers, neighbours: Integers, lengths: Floats, reach: float, apart: float
) -> tuple[Integers, Integers, Floats]:
    """List the points whose shortest path to a source is under `reach`: point, source, distance.

    The graph is in compressed sparse rows. Points become sources in turn, unless an earlier source
    is nearer than `apart`.
    """
    count = len(starts) - 1
    distance, covered = np.full(count, np.inf), np.zeros(count, np.bool_)
    points, sources, distances = [0][:0], [0][:0], [0.0][:0]  # empty, with types for numba
    for source in range(count):
        if covered[source]:
            continue
        distance[source], queue, turn = 0.0, [source], 0
        # A point queues again whenever a shorter path is found, which within a reach is seldom.
        while turn < len(queue):
            point, turn = queue[turn], turn + 1
            for at in range(starts[point], starts[point + 1]):
                other, length = int(neighbours[at]), distance[point] + lengths[at]
                if length < min(reach, distance[other]):
                    distance[other] = length
                    queue.append(other)
        for point in queue:
            if distance[point] < np.inf:
                points.append(point)
                sources.append(source)
                distances.append(distance[point])
                covered[point] |= distance[point] < apart
                distance[point] = np.inf
    return np.array(points), np.array(sources), np.array(distances)
