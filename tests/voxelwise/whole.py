"""The steps of a fit on values in memory, which tasks take a tile at a time."""

from bnsp_dask.voxelwise.correlation_maps import Columns, CorrelationMaps
from bnsp_dask.voxelwise.flipping import ScoreTest
from bnsp_dask.voxelwise.scores import score_term


def correlation_maps(regressors, values, ratios):
    columns = Columns.of(regressors, ratios)
    parts = [columns.correlate(regressors, values)]
    return CorrelationMaps.of(regressors, columns, parts, values.shape[1])


def score_test(model, values):
    return ScoreTest(model, [score_term(model, values, may_permute=True)].copy)
