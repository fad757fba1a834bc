import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bnsp_dask as bnsp
from tests.cohorts import as_images, participants

LABELS = pd.DataFrame({"index": [41, 7], "name": ["right", "left"]})


def make_atlas():
    """On a finer grid than the images', stored right to left. It changes sides at x = 1 mm."""
    x = 30.25 - np.arange(60)
    labels = np.broadcast_to(np.where(x > 1, 41, 7)[:, None, None], (60, 60, 21)).astype(np.int16)
    return nib.Nifti1Image(labels, nib.affines.from_matvec(np.diag([-1, 1, 1]), [30.25, -30, 0]))


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """Age raises a block of 64 voxels, lowers one of 32 that touches it, and raises one of 8."""
    rng = np.random.default_rng(3)
    table, effects = participants(rng, 40), np.zeros((12, 10, 8))
    effects[2:6, 2:6, :4], effects[6:8, 2:6, :4], effects[10:, 8:, 6:] = 1, -2, 1
    effects[3, 4, 1] = 5
    values = rng.normal(size=(40, 12, 10, 8)) + np.multiply.outer(table["age"].to_numpy(), effects)
    out = tmp_path_factory.mktemp("blocks") / "cohort.zarr"
    images = as_images(values, table["participant_id"])
    return bnsp.ingest_images(images, table, out, atlas=make_atlas(), atlas_labels=LABELS)


@pytest.fixture(scope="module")
def maps(cohort, tmp_path_factory):
    options = {"method": "birth-death", "diagnostics": True, "compare": True, "fdr": 0.01}
    return bnsp.fit_voxelwise(
        cohort, "age,site,snp1", tmp_path_factory.mktemp("m") / "m", **options
    )


def test_regions_are_matched_by_value_on_another_grid(cohort):
    expected = np.where(cohort.z > 20, "unlabelled", np.where(cohort.x > 1, "right", "left"))
    assert list(cohort.region.values) == list(expected)


def test_an_atlas_value_with_no_name_is_refused(rng, tmp_path):
    table = participants(rng, 2)
    images = as_images(np.ones((2, 12, 2, 2)), table["participant_id"])
    with pytest.raises(bnsp.BnspError, match="no row for the values 7"):
        bnsp.ingest_images(
            images, table, tmp_path / "c", atlas=make_atlas(), atlas_labels=LABELS[:1]
        )


def test_the_cluster_table_gives_size_peak_effect_and_regions(maps):
    raised, lowered = (row for _, row in maps.bnsp.clusters().query("term == 'age'").iterrows())
    assert 64 <= raised["voxels"] <= 67
    assert raised["volume_mm3"] == pytest.approx(12 * raised["voxels"])
    assert list(raised[["x", "y", "z", "peak_region"]]) == [-4, -12, 8, "left"]
    assert raised["peak_effect"] == pytest.approx(5, rel=0.05)
    assert lowered["mean_effect"] == pytest.approx(-2, rel=0.1)
    assert lowered["mean_z"] < 0 < raised["mean_z"]
    assert len(maps.sel(term="age").bnsp.clusters()) == 2
    assert lowered["regions"].startswith("right (")
    small = maps.sel(term="age").where((maps.i > 9) & (maps.j > 7) & (maps.k > 5), drop=True)
    assert small.sizes["voxel"] == 8
    assert small.significant.all()
    assert not small.cluster.any()


def test_the_region_table_and_the_union_agree_with_xarray(maps):
    table = maps.bnsp.regions().set_index(["term", "region"])
    expected = maps.pip.sel(term="age").groupby("region").mean().to_series()
    np.testing.assert_allclose(table.loc["age", "mean_pip"], expected)
    assert table.loc["age", "voxels_significant"].sum() == maps.significant.sel(term="age").sum()
    assert (maps.bnsp.any_significant("a*,snp1") == maps.significant[[0, 2]].any("term")).all()


def test_the_supplements_tables_are_exported(maps, tmp_path):
    bnsp.export(maps, tmp_path)
    fit = pd.read_csv(tmp_path / "model_fit.tsv", sep="\t", index_col=[0, 1, 2]).sort_index()
    test = stats.ttest_rel(*maps.lps.sel(test_share=0.25).values, alternative="less")
    assert fit.at[("all", "lps 25%", "difference"), "t"] == pytest.approx(test.statistic)
    assert fit.at[("all", "bic", "difference"), "median"] < 0
    chain = pd.read_csv(tmp_path / "chain_summary.tsv", sep="\t", index_col=[0, 1])
    assert chain.at[("all", "acceptance"), "mean"] == pytest.approx(maps.acceptance.values.mean())
    full = pd.read_csv(tmp_path / "full_model.tsv", sep="\t", index_col=0)
    assert full.at["age", "significant_full"] > full.at["age", "significant_averaged"] >= 104


def test_options_that_are_off_store_nothing_and_say_how_to_get_them(voxelwise_result):
    maps = bnsp.open_store(voxelwise_result)
    assert not {"dic", "lps", "acceptance", "region"} & set(maps.variables)
    for query, option in (
        ("model_fit", "compare=True"),
        ("chain_summary", "diagnostics=True"),
        ("regions", "`atlas`"),
    ):
        with pytest.raises(bnsp.BnspError, match=option):
            getattr(maps.bnsp, query)()
