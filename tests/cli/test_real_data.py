import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bnsp_dask as bnsp

pytestmark = pytest.mark.real_data


@pytest.fixture
def ingest(command, cohorts, tmp_path):
    def run(kind, name, pattern):
        table, out = cohorts / name / "participants.tsv", tmp_path / "cohort.zarr"
        files = (cohorts / name).glob(pattern)
        assert command("ingest", kind, *files, "--participants", table, "--out", out)[0] == 0
        return out

    return run


def test_emotion30_peaks_in_right_ventrolateral_prefrontal_cortex(command, ingest, tmp_path):
    cohort, maps = ingest("images", "emotion30", "*.nii.gz"), tmp_path / "maps.zarr"
    assert command("voxelwise", cohort, "--terms", "*", "--out", maps)[0] == 0
    assert command("export", maps, "--out", tmp_path / "maps")[0] == 0
    effect, sd = (
        nib.load(tmp_path / "maps" / f"term-rvlpfc_stat-{stat}_statmap.nii.gz")
        for stat in ("effect", "sd")
    )
    strength = effect.get_fdata() / np.maximum(sd.get_fdata(), 1e-12)
    peak = np.unravel_index(np.nanargmax(strength), strength.shape)
    assert np.linalg.norm(nib.affines.apply_affine(effect.affine, peak) - (52, 24, 22)) < 6


def test_emotion30s_first_cluster_is_named_by_an_atlas_on_another_grid(cohorts, tmp_path):
    cohort = bnsp.ingest_images(
        cohorts / "emotion30" / "*.nii.gz",
        cohorts / "emotion30" / "participants.tsv",
        tmp_path / "cohort.zarr",
        atlas=cohorts / "atlas" / "atlas-desikankilliany.nii.gz",
        atlas_labels=cohorts / "atlas" / "atlas-desikankilliany.csv",
    )
    first = bnsp.fit_voxelwise(cohort, "rvlpfc", tmp_path / "maps.zarr").bnsp.clusters().iloc[0]
    assert np.linalg.norm(first[["x", "y", "z"]].to_numpy(float) - (52, 24, 22)) < 15
    assert "parsopercularis R" in first["regions"]


def test_emotion30s_mean_holds_what_a_t_test_finds_at_a_stricter_rate(ingest, tmp_path):
    cohort = bnsp.open_store(ingest("images", "emotion30", "*.nii.gz"))
    maps = bnsp.fit_voxelwise(cohort, "intercept", tmp_path / "maps.zarr")
    fitted = maps.n_subjects.values > 0
    values = np.ma.masked_invalid(cohort.value.where(cohort.value != 0).values[:, fitted])
    test = stats.mstats.ttest_1samp(values.astype(float), 0)
    strict = stats.false_discovery_control(np.asarray(test.pvalue)) <= 0.02
    found = maps.significant.values[0, fitted]
    assert strict.sum() > 100
    assert found[strict].all()
    assert (np.sign(maps.z_score.values[0, fitted]) == np.sign(test.statistic))[strict].all()


def test_twins1135_is_one_fit_with_families_and_visits(ingest, tmp_path):
    cohort = ingest("table", "twins1135", "ses-0?_cortex.tsv")
    maps = bnsp.fit_voxelwise(cohort, "sex:age,session_id", tmp_path / "maps.zarr")
    assert maps.attrs["groups"] < maps.attrs["people"] < maps.attrs["subjects_used"]
    assert maps.significant.sel(term="age").sum() > 50
    assert (maps.variance_share.median("voxel") > 0.1).all()


def test_frontal48_converges_and_finds_no_edge_for_age(command, ingest, tmp_path):
    cohort, out = ingest("connectomes", "frontal48", "*.csv"), tmp_path / "age.zarr"
    status, printed = command("network", cohort, "--response", "Age", "--out", out)
    result = bnsp.open_store(out)
    assert status == 0
    assert f"largest R-hat {result.attrs['max_rhat']:.3f}" in printed
    assert not result.edge_selected.any()


def test_twins1135_has_both_sessions_in_one_ingest(command, ingest, cohorts):
    store = ingest("table", "twins1135", "ses-0?_cortex.tsv")
    cohort, table = bnsp.open_store(store), bnsp.open_store(store, "participants")
    assert "1,266 scans of 1,136 people" in command("info", store)[1]
    people = pd.read_csv(cohorts / "twins1135" / "participants.tsv", sep="\t", index_col=0)
    np.testing.assert_equal(table.age.values, people.loc[cohort.participant_id, "age"].values)
    for session in ("ses-01", "ses-02"):
        saved = pd.read_csv(cohorts / "twins1135" / f"{session}_cortex.tsv", sep="\t", index_col=0)
        saved = saved.drop(index="sub-1093", errors="ignore")  # who is not in participants.tsv
        stored = cohort.value.sel(subject=saved.index.to_numpy(object) + f"_{session}")
        np.testing.assert_equal(stored.values, saved.to_numpy(np.float32))
    assert not cohort.duplicate_of.values.any()


def test_tracts77_finds_age_with_its_gaps(ingest, tmp_path):
    maps = bnsp.fit_voxelwise(ingest("table", "tracts77", "fa.tsv"), "Age,Gender", tmp_path / "m")
    assert maps.significant.sel(term="Age").sum() > 100
    assert 0 < maps.n_subjects.where(maps.n_subjects > 0).min() < 77


@pytest.mark.parametrize(
    ("pattern", "regions"),
    [
        ("mrtrix/phantom*", 4),
        ("mrtrix/100206*", 231),
        ("ndmg/*ses-1*adj.csv", 70),
        ("ndmg/*.edgelist", 332),
    ],
)
def test_real_pipelines_files_keep_their_weights(pattern, regions, cohorts, tmp_path):
    (path,) = (cohorts / "formats").glob(pattern)
    cohort = bnsp.ingest_connectomes({"1": path}, pd.DataFrame({"id": ["1"]}), tmp_path / "c")
    saved = np.loadtxt(path.read_text().replace(",", " ").splitlines())
    total = (
        np.triu(saved, 1).sum()
        if "mrtrix" in pattern
        else saved[saved[:, 0] != saved[:, 1], 2].sum()
    )
    assert cohort.weight.values.sum() == pytest.approx(total)
    assert cohort.sizes["node"] == regions


def test_a_real_bids_table_reads_and_a_real_analyze_pair_is_refused(cohorts, tmp_path):
    table = cohorts / "formats" / "bids" / "participants.tsv"
    with pytest.raises(bnsp.BnspError, match="does not record left and right"):
        bnsp.ingest_images(
            {"sub-10159": cohorts / "formats" / "analyze" / "*.hdr"}, table, tmp_path / "c"
        )


@pytest.mark.parametrize("name", ["hcp212", "mice32"])
def test_real_stacks_are_stored_as_they_are(name, ingest, cohorts):
    cohort = bnsp.open_store(ingest("connectomes", name, "*.npz"))
    stack = np.load(cohorts / name / "connectomes.npz")
    upper = np.triu_indices(cohort.sizes["node"], 1)
    stored = cohort.weight.sel(subject=stack["subject_ids"].tolist())
    np.testing.assert_array_equal(stored, stack["matrices"][:, *upper])
