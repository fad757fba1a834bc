"""Bad scans: each is named, and changes nothing. A group that differs is no bad scan."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bnsp_dask as bnsp
from bnsp_dask.cohort.measures import measures_from, sum_block
from bnsp_dask.design.noise import noise_levels
from bnsp_dask.design.scans import judge_scans, scans_to_leave_out
from bnsp_dask.spaces.features import Features
from bnsp_dask.spaces.volume import Volume
from bnsp_dask.spaces.zeros import mark_gaps
from tests.cohorts import as_images, ids, participants, symmetric
from tests.voxelwise.oracle import brute_force

COUNT = 40
TABLE = participants(np.random.default_rng(0), COUNT)
PEOPLE = TABLE.set_index("participant_id")


def scans(rng, points=210):
    """Values that differ more between points than between subjects, with an effect of age."""
    values = rng.uniform(0.3, 0.7, points) + rng.normal(0, 0.03, (COUNT, points))
    values[:, :20] += 0.003 * (TABLE["age"].to_numpy()[:, None] - 40)
    return values.astype(np.float32)


def measured(values, space=Volume):
    _, sums = sum_block(values.astype(np.float32), np.arange(COUNT), space, 0)
    return measures_from(sums, PEOPLE.index)


def left_out(values, table=PEOPLE, space=Volume):
    return scans_to_leave_out(judge_scans(measured(values, space), table), table, ()).to_dict()


def test_the_measures_are_what_they_say(rng):
    values = scans(rng)
    values[1] *= 3
    values[2, :21] = np.nan
    values[3] += rng.normal(0, 0.03 * 8**0.5, 210)
    quality = measured(values)
    assert quality.at["sub-02", "scale"] == pytest.approx(3, rel=0.02)
    assert list(quality.loc["sub-03", ["coverage", "points", "gaps"]]) == pytest.approx(
        [0.9, 189, 21]
    )
    assert quality.at["sub-04", "noise"] == pytest.approx(3, rel=0.2)
    typical = np.nanquantile(values, 0.5, axis=0, method="lower")
    assert quality.at["sub-05", "likeness"] == pytest.approx(
        np.corrcoef(values[4], typical)[0, 1], abs=0.005
    )


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda scan, rng: scan * 255, "another scale"),
        (lambda scan, rng: scan / 1000, "another scale"),
        (lambda scan, rng: scan * 0 - 999, "another scale"),
        (lambda scan, rng: -scan, "far from"),
        (lambda scan, rng: scan + rng.normal(0, 0.25, len(scan)), "far from"),
        (lambda scan, rng: scan * 0, "empty"),
        (lambda scan, rng: scan * (np.arange(len(scan)) < 50), "mostly gaps"),
        (lambda scan, rng: np.full_like(scan, 0.5), "another pattern"),
    ],
)
def test_a_gross_scan_is_left_out_and_no_other(spoil, reason, rng):
    values = scans(rng)
    values[[6, 30]] = [spoil(values[6], rng), spoil(values[30], rng)]
    found = left_out(values)
    assert list(found) == ["sub-07", "sub-31"]
    assert reason in found["sub-07"]


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("points", [1, 3, 30, 300])
def test_clean_scans_are_kept_whatever_their_distribution(points, seed):
    rng = np.random.default_rng(seed)
    for values in (
        rng.normal(size=(COUNT, points)),
        rng.normal(size=(COUNT, 1)) + 0.1 * rng.normal(size=(COUNT, points)),
        rng.lognormal(0, 0.7, (COUNT, points)),
        rng.poisson(2, (COUNT, points)),
        rng.random((COUNT, points)) < 0.3 * rng.random((COUNT, 1)) + 0.1,
    ):
        assert left_out(values, space=Features) == {}


@pytest.mark.parametrize("change", [lambda scan: scan + 0.3, lambda scan: scan * 1000])
@pytest.mark.parametrize("size", [3, 13])
def test_a_group_that_differs_is_kept_but_not_a_bad_scan_within_it(size, change, rng):
    values, table = scans(rng), PEOPLE.assign(dx=(np.arange(COUNT) < size) * 1.0)
    values[:size] = change(values[:size])
    assert left_out(values, table) == {}
    assert (
        "The scans with dx 1 differ as a group"
        in judge_scans(measured(values), table).cautions(["dx"])[0]
    )
    assert "dx" not in judge_scans(measured(values), table).cautions(["age"])[0]
    if size > 3:
        assert (
            "no column sets them apart" in judge_scans(measured(values), PEOPLE).cautions(["dx"])[0]
        )
        assert left_out(values) == {}
        values[1] *= 255
        assert list(left_out(values, table)) == ["sub-02"]


def test_a_site_needs_only_two_scans_to_be_spared(rng):
    values, pair = scans(rng), np.where(np.arange(COUNT) < 2, "far", "near")
    values[:2] += 0.3
    assert left_out(values, PEOPLE.assign(scanner=pair)) == {}
    assert list(left_out(values, PEOPLE.assign(mood=pair))) == ["sub-01", "sub-02"]


def test_duplicates_are_left_out_unless_their_rows_agree(rng):
    values = scans(rng)
    values[9], values[20] = values[4], (values[5] * 3000).round() / 3000
    assert list(left_out(values)) == ["sub-05", "sub-06", "sub-10", "sub-21"]
    assert list(left_out(values, PEOPLE[["site"]])) == ["sub-05", "sub-10", "sub-21"]


def ingest(kind, values, table, out):
    subjects = table["participant_id"]
    if kind == "images":
        return bnsp.ingest_images(as_images(values.reshape(-1, 7, 6, 5), subjects), table, out)
    if kind == "table":
        return bnsp.ingest_table(pd.DataFrame(values, subjects).add_prefix("f"), table, out)
    return bnsp.ingest_connectomes(dict(zip(subjects, symmetric(values), strict=True)), table, out)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bnsp_dask.StatisticalWarning")
@pytest.mark.parametrize("kind", ["images", "table", "connectomes"])
def test_a_fit_with_a_bad_scan_equals_the_fit_without_it(kind, rng, tmp_path, caplog):
    def fit(cohort, name, **options):
        if kind == "connectomes":
            return bnsp.fit_network(cohort, "age", tmp_path / name, warmup=10, draws=10, **options)
        return bnsp.fit_voxelwise(cohort, "age,snp*", tmp_path / name, **options)

    values, others = scans(rng), np.arange(COUNT) != 6
    values[6] = -999 if kind == "table" else values[6] * 255
    cohort = ingest(kind, values, TABLE, tmp_path / "c")
    assert bnsp.info(cohort)["Scan sub-07"].startswith("LEFT OUT for a scan on another scale")
    found = fit(cohort, "with")
    assert "Left out for a scan on another scale (1): sub-07" in caplog.text
    assert found.attrs["left_out"] == {"a scan on another scale": 1}
    without = ingest(kind, values[others], TABLE[others], tmp_path / "without")
    xr.testing.assert_equal(found, fit(without, "expected"))
    fit(cohort, "kept", keep="07", numeric="*")
    assert bnsp.open_store(tmp_path / "kept", "participants").weight[6] == 1
    with pytest.raises(bnsp.BnspError, match=r"names no one.*\s+sub-77"):
        fit(cohort, "typo", keep="sub-77")


@pytest.mark.parametrize("kind", ["table", "connectomes"])
def test_a_code_among_the_values_stops_a_fit(kind, rng, tmp_path):
    values = scans(rng)
    values[6, 3] = -999
    cohort = ingest(kind, values, TABLE, tmp_path / "c")
    fit = bnsp.fit_voxelwise if kind == "table" else bnsp.fit_network
    with pytest.raises(bnsp.BnspError, match=r"(?s)look like codes.*sub-07: -999"):
        fit(cohort, "age", tmp_path / "r")


def test_a_noisy_scan_weighs_less_in_the_posterior(rng, tmp_path):
    values = scans(rng)
    values[6] += rng.normal(0, 0.03 * 8**0.5, 210)
    cohort = ingest("table", values, TABLE, tmp_path / "c")
    options = {"adjust": "snp2", "g": 40.0, "inclusion": 0.5, "spatial": False}
    with pytest.warns(bnsp.StatisticalWarning, match="prior was not learned"):
        maps = bnsp.fit_voxelwise(cohort, "age,snp1", tmp_path / "r", weigh_scans=True, **options)
        plain = bnsp.fit_voxelwise(cohort, "age,snp1", tmp_path / "plain", **options)
    weights = bnsp.open_store(tmp_path / "r", "participants").weight.values
    assert weights[6] == pytest.approx(1 / 9, rel=0.3)
    assert (np.delete(weights, 6) == 1).all()
    assert (maps.attrs["scans_weighing_less"], plain.attrs["scans_weighing_less"]) == (1, 0)
    # A rotation takes the weighted intercept to a constant, which the plain oracle expects.
    root, flat = np.sqrt(weights), np.ones(COUNT)
    normal = root / np.linalg.norm(root) - flat / np.sqrt(COUNT)
    whiten = (np.eye(COUNT) - 2 * np.outer(normal, normal) / (normal @ normal)) * root
    terms, fixed = (whiten @ TABLE[names].to_numpy(float) for names in (["age", "snp1"], ["snp2"]))
    for voxel in (0, 100):
        pip, mean, sd = brute_force(terms, [1, 1], fixed, whiten @ values[:, voxel], 40, 0.5)[:3]
        for name, expected in {"pip": pip, "effect_mean": mean, "effect_sd": sd}.items():
            np.testing.assert_allclose(maps[name][:, voxel], expected, rtol=1e-5)


def test_neither_severe_disease_nor_a_lesion_is_noise(rng):
    values, patient = scans(rng).astype(float), np.arange(COUNT) < 12
    values[patient, :70] -= rng.exponential(0.1, (12, 1))
    values[20, 100:120] += 1
    assert noise_levels(values, 1.0 * patient[:, None]).max() < 1.1
    lesions = 1.0 * (rng.random(values.shape) < rng.uniform(0, 0.3, (COUNT, 1)) ** 2)
    assert (noise_levels(lesions, np.empty((COUNT, 0))) == 1).all()
    lesions[:20, :30], lesions[:, -COUNT:] = 1, np.eye(COUNT)  # some differ only at rare voxels
    assert left_out(lesions) == {}


@pytest.mark.parametrize("features", [1, 30])
def test_a_wild_value_is_missing_and_its_subject_is_named(features, rng, tmp_path, caplog):
    values = scans(rng)[:, :features]
    values[6, 0] = np.nan
    expected = bnsp.fit_voxelwise(
        ingest("table", values, TABLE, tmp_path / "a"), "age", tmp_path / "b"
    )
    values[6, 0] = 50.123
    found = bnsp.fit_voxelwise(
        ingest("table", values, TABLE, tmp_path / "c"), "age", tmp_path / "d"
    )
    np.testing.assert_allclose(found.effect_mean[0, 0], expected.effect_mean[0, 0], rtol=0.01)
    assert "sub-07" in caplog.text


def test_a_wild_edge_leaves_the_networks_effect_standing(rng, tmp_path):
    weights = rng.normal(5, 1, (COUNT, 10))
    table = TABLE.assign(y=3 * weights[:, 0] + rng.normal(0, 0.5, COUNT))
    weights[6, 0] *= 1000
    fit = bnsp.fit_network(
        ingest("connectomes", weights, table, tmp_path / "c"), "y", tmp_path / "r"
    )
    assert fit.edge_mean.values[0] == pytest.approx(3, rel=0.3)


def test_a_site_is_not_noisy_for_being_shifted_but_is_for_being_noisy(rng):
    values, site = scans(rng).astype(float), (np.arange(COUNT) < 8)[:, None] * 1.0
    assert (noise_levels(values + site, site) == 1).all()
    levels = noise_levels(values + site * rng.normal(0, 3, values.shape), site)
    np.testing.assert_allclose(levels, 1 + 99 * site[:, 0], rtol=0.2)


def test_zeros_are_values_only_where_they_adjoin_the_others(rng):
    def share_of_gaps(values):
        return np.isnan(mark_gaps(values.copy(), "by voxel"))[values == 0].mean()

    holes = rng.random((60, 500)) < 0.05
    for mean in (-0.5, 0, 1):
        assert share_of_gaps(rng.normal(mean, 1, holes.shape).clip(min=0)) < 0.02
    assert share_of_gaps(rng.beta(0.3, 1, holes.shape).round(2)) < 0.02
    assert share_of_gaps(np.where(holes, 0, rng.normal(0.5, 0.07, holes.shape))) == 1
    assert share_of_gaps(np.where(holes, 0, rng.normal(1.5, 1, holes.shape))) == 1
    assert share_of_gaps(np.where(holes, 0, rng.lognormal(0, 0.5, holes.shape))) == 1


def test_a_clipped_map_keeps_its_effect_and_unfitted_voxels_are_told(rng, tmp_path):
    age = TABLE["age"].to_numpy()
    values = (0.01 * (age[:, None] - 30) + rng.normal(0, 0.05, (COUNT, 210))).clip(min=0)
    values[:, 0], values[:15, 1:3] = 0.5, np.nan
    maps = bnsp.fit_voxelwise(
        ingest("images", values, TABLE, tmp_path / "c"), "age", tmp_path / "r", weigh_scans=False
    )
    slopes = np.polyfit(age, values[:, 3:], 1)[0] * COUNT / (COUNT + 1)
    assert np.median(maps.effect_mean[0, 3:] / slopes) == pytest.approx(1, abs=0.02)
    assert list(maps.unfitted.values[:4]) == [2, 1, 1, 0]
    told = "2 present in under 80% of subjects and 1 with nothing left to vary"
    assert bnsp.info(maps)["Not fitted"] == told
    assert np.isnan(maps.bnsp.to_nifti("qvalue", term="age").get_fdata()).sum() == 3


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["images", "table", "connectomes"])
def test_a_cohorts_report_has_the_worst_scan_first(kind, rng, tmp_path):
    values = scans(rng)
    values[6] *= 255
    values[20, :60] = np.nan
    table = TABLE.assign(participant_id=[f"<b>{who}" for who in ids(COUNT)])
    bnsp.report(ingest(kind, values, table, tmp_path / "c"), tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    rows = page[page.index("The scans, worst first") :]
    assert rows.index("sub-07") < rows.index("sub-21") < rows.index("</table>")
    assert "<b>" not in page
    assert page.count("<img") == 5


@pytest.mark.real_data
def test_real_cohorts_lose_no_scan(cohorts, tmp_path):
    for name, ingest_files, files in (
        ("emotion30", bnsp.ingest_images, "sub-*.nii.gz"),
        ("frontal48", bnsp.ingest_connectomes, "sub-*.csv"),
        ("hcp212", bnsp.ingest_connectomes, "connectomes.npz"),
        ("microbiome100", bnsp.ingest_connectomes, "connectomes.npz"),
        ("tracts77", bnsp.ingest_table, "fa.tsv"),
    ):
        folder = cohorts / name
        cohort = ingest_files(folder / files, folder / "participants.tsv", tmp_path / name)
        assert "fits leave out none" in bnsp.info(cohort)["Scans"]
        assert "weight" not in cohort or cohort.weight.notnull().all()
