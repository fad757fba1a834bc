import numpy as np
import pytest

import bnsp_dask as bnsp
from tests.cohorts import participants
from tests.presentation.pages import ODD_NAMES


@pytest.fixture(scope="session")
def feature_result(tmp_path_factory):
    """Terms and features have odd names, and the first two terms have effects."""
    rng, folder = np.random.default_rng(4), tmp_path_factory.mktemp("features")
    table = participants(rng, 40)[["participant_id"]]
    features = table.copy()
    for name, effect in zip(ODD_NAMES, (3, -3, 0, 0), strict=True):
        table[name] = rng.normal(size=40)
        features[f"of {name}"] = effect * table[name] + rng.normal(size=40)
    table.loc[0, ODD_NAMES[0]] = np.nan
    cohort = bnsp.ingest_table(features, table, folder / "cohort.zarr")
    with pytest.warns(bnsp.StatisticalWarning, match="prior was not learned"):
        return bnsp.fit_voxelwise(
            cohort, "*", folder / "maps.zarr", compare=True, inclusion=0.05, spatial=False
        )


@pytest.fixture(scope="session")
def validations(connectome_cohort, tmp_path_factory):
    folder = tmp_path_factory.mktemp("validations")
    return {
        trait: bnsp.validate(
            connectome_cohort, trait, folder / trait, folds=2, methods="ridge,baseline"
        )
        for trait in ("score", "case")
    }
