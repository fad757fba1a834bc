import subprocess

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xarray as xr
from scipy import stats

import bnsp_dask as bnsp
from bnsp_dask.presentation.canvas import as_png
from bnsp_dask.screening import stages
from tests.cohorts import as_images, ids, participants, symmetric
from tests.genotype_files import Site, write_genotypes

PEOPLE = 120


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """rs0 raises one corner, and rs1 is its near twin. The last person has no genotypes."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("screen")
    table = participants(rng, PEOPLE)[["participant_id", "age", "site"]]
    counts = rng.binomial(2, 0.3, (60, PEOPLE)).astype(float)
    counts[1, 10:], counts[2], counts[2, 0] = counts[0, 10:], 0, 1
    counts[3, :30], counts[4, :5] = np.nan, np.nan
    counts[5] = 2 * (table["site"] == table["site"][0])
    values = rng.normal(50, 1, (PEOPLE, 6, 5, 4))
    values[:, :2, :2, :2] += 1.2 * counts[0][:, None, None, None]
    values[:3, 4] = np.nan
    cohort = bnsp.ingest_images(as_images(values, ids(PEOPLE)), table, folder / "cohort")
    order = rng.permutation(PEOPLE - 1)
    names = [f"rs{n}" for n in range(57)] + ["=twice", "=twice", "."]
    sites = [Site(x, counts[n, order], position=min(1000 + n, 1058)) for n, x in enumerate(names)]
    for ending in (".bed", ".pgen", ".bgen"):
        write_genotypes(folder / f"all{ending}", [ids(PEOPLE)[n] for n in order], sites)
    bnsp.screen(cohort, folder / "all.bed", folder / "screen", adjust="age,site")
    return folder, table, counts


@pytest.fixture(scope="module")
def found(study):
    return bnsp.open_store(study[0] / "screen").load()


def test_the_planted_variant_leads_its_twin_and_the_filters_say_why(found):
    assert found.variant.values[found.significant.values].tolist() == ["rs0", "rs1"]
    (lead,) = found.bnsp.leads().itertuples()
    assert (lead.variant, lead.clumped) == ("rs0", 2)
    peak = found.isel(voxel=int(found.peak_voxel[0]))
    assert max(peak.i, peak.j, peak.k) < 2
    assert lead.peak_x == peak.x == found.peak_x[0]
    assert found.untested.values[:7].tolist() == [0, 0, 1, 2, 0, 4, 0]
    assert found.variant_p.isnull().sum() == 3
    assert found.attrs["left_out"] == {"no genotypes": 1}
    assert found.variant.values[-3:].tolist() == ["22:1057:G:A", "22:1058:G:A", "22:1058:G:A~2"]
    assert found.frequency.isnull().equals(found.variant_p.isnull())
    assert 60 < found.effective_tests < 180  # of 120 independent voxels


def test_a_peaks_effect_is_that_of_least_squares_on_those_who_have_both(study, found):
    folder, table, counts = study
    values = bnsp.open_store(folder / "cohort")["value"].sel(subject=ids(PEOPLE)).values
    fixed = sm.add_constant(pd.get_dummies(table[["age", "site"]], drop_first=True).astype(float))
    assert np.isnan(values[:, found.peak_voxel.values[6:]]).any()
    for number in np.flatnonzero(found.untested.values == 0):
        one, columns = found.isel(variant=number), fixed.assign(g=counts[number])[:-1]
        fit = sm.OLS(values[:-1, int(one.peak_voxel)], columns, missing="drop").fit()
        ours = [one.peak_effect, one.peak_standard_error, one.peak_p]
        np.testing.assert_allclose(ours, [fit.params.g, fit.bse.g, fit.pvalues.g], rtol=1e-3)


@pytest.mark.parametrize("ending", [".pgen", ".bgen"])
def test_every_format_and_any_tiling_give_the_same(ending, study, found, tmp_path, monkeypatch):
    monkeypatch.setattr(stages, "_MOST_BATCH", 16)
    folder = study[0]
    other = bnsp.screen(
        folder / "cohort", folder / f"all{ending}", tmp_path / "s", adjust="age,site"
    )
    xr.testing.assert_allclose(other.load(), found, rtol=1e-3)


def test_voxelwise_takes_the_leading_variants(study, found, command, tmp_path):
    folder = study[0]
    bnsp.export(folder / "screen", tmp_path / "export")
    assert len(pd.read_csv(tmp_path / "export" / "screen.tsv", sep="\t")) == 57
    leads = (
        "--genotypes",
        folder / "all.bed",
        "--variants",
        tmp_path / "export/leading_variants.txt",
    )
    status, printed = command(
        "voxelwise", folder / "cohort", *leads, "--terms", "variants,age", "--out", tmp_path / "m"
    )
    assert status == 0, printed
    maps = bnsp.open_store(tmp_path / "m")
    assert (maps.term.values.tolist(), maps.subjects_used) == (["rs0", "age"], PEOPLE - 1)
    assert maps.significant.sel(term="rs0").values[(maps.i < 2) & (maps.j < 2) & (maps.k < 2)].all()


def test_a_screen_beside_a_lead_finds_no_more_and_a_changed_file_is_noticed(study, tmp_path):
    folder, _, counts = study
    options = {"variants": "rs0", "adjust": "variants"}
    again = bnsp.screen(folder / "cohort", folder / "all.bed", tmp_path / "s", **options)
    assert (again.untested[0], again.significant.sum()) == (4, 0)
    write_genotypes(file := tmp_path / "one.bed", ids(PEOPLE), [Site("rs0", counts[0])])
    bnsp.screen(folder / "cohort", file, tmp_path / "t")
    write_genotypes(file, ids(PEOPLE), [Site("rs0", counts[6])])
    with pytest.raises(bnsp.BnspError, match="other input data"):
        bnsp.screen(folder / "cohort", file, tmp_path / "t")


def test_a_pipeline_screens_edges_and_reports(study, tmp_path, rng):
    folder, table, counts = study
    weights = rng.normal(size=(PEOPLE, 10)) + 1.5 * np.outer(counts[0], np.arange(10) == 0)
    np.savez(tmp_path / "stack.npz", matrices=symmetric(weights), subject_ids=ids(PEOPLE))
    table.to_csv(tmp_path / "people.csv", index=False)
    (tmp_path / "p.toml").write_text(
        f"""out = "out"
        [ingest.connectomes]
        files = "stack.npz"
        participants = "people.csv"
        [screen.genome]
        genotypes = "{folder / "all.bed"}"
        """
    )
    store = bnsp.run(tmp_path / "p.toml").at["genome", "store"]
    assert bnsp.open_store(store).peak_voxel[0] == 0
    assert "led by rs0" in next(tmp_path.glob("out/genome/*/report.html")).read_text()
    assert bnsp.run(tmp_path / "p.toml").at["genome", "state"] == "unchanged"


def test_plots_draw_a_whole_screen_or_a_part(found):
    assert [each.get_text() for each in bnsp.plots.manhattan(found).axes[0].texts] == ["rs0"]
    for part in (found.isel(variant=slice(6, 20)), found.isel(variant=[2, 4])):
        for plot in (bnsp.plots.manhattan, bnsp.plots.qq):
            assert as_png(plot(part)).startswith(b"\x89PNG")
        with pytest.raises(bnsp.BnspError, match="whole screen"):
            part.bnsp.leads()


@pytest.mark.parametrize(
    ("file", "options", "message"),
    [
        ("all.bim", {}, "should end in .bed, .pgen or .bgen"),
        ("all.bed", {"min_count": 500}, "No variant can be tested: 59 are too rare"),
        ("all.bed", {"where": "age < 0"}, "No subject"),
        ("s3://bucket/all.bed", {}, "must be on a file system"),
    ],
)
def test_what_cannot_be_screened_is_named(file, options, message, study, tmp_path):
    path = file if "://" in file else study[0] / file
    with pytest.raises(bnsp.BnspError, match=message):
        bnsp.screen(study[0] / "cohort", path, tmp_path / "s", **options)


def test_kinship_is_not_guessed_from_one_linked_block(study, tmp_path):
    folder, table, counts = study
    sites = [Site(f"rs{n}", counts[n % 2], position=n) for n in range(300)]
    file, pairs = write_genotypes(tmp_path / "g.bed", ids(PEOPLE), sites), table.index // 2
    with pytest.raises(bnsp.BnspError, match=r"kinship cannot be measured .* worth \d indep"):
        bnsp.screen(
            folder / "cohort", file, tmp_path / "s", participants=table.assign(family_id=pairs)
        )


@pytest.mark.slow
@pytest.mark.parametrize("groups", [None, "none"])
def test_null_pvalues_are_uniform_among_twins_unless_they_pass_for_strangers(groups, rng, tmp_path):
    family = np.arange(200) // 2
    values = np.exp(rng.normal(size=(100, 50))[family] + 0.5 * rng.normal(size=(200, 50)))
    table = pd.DataFrame({"participant_id": ids(200), "family_id": family})
    cohort = bnsp.ingest_table(
        pd.DataFrame(values, ids(200)).add_prefix("f"), table, tmp_path / "c"
    )
    counts = rng.binomial(2, rng.uniform(0.03, 0.5, (20_000, 1)), (20_000, 200))
    counts[:, 1:100:2] = counts[:, :100:2]
    sites = [Site(f"rs{n}", each, position=n) for n, each in enumerate(counts)]
    file = write_genotypes(tmp_path / "g.bed", ids(200), sites)
    if groups:
        with pytest.warns(bnsp.StatisticalWarning, match="inflated"):
            bnsp.screen(cohort, file, tmp_path / "s", groups=groups)
        return
    chance = bnsp.screen(cohort, file, tmp_path / "s").variant_p.dropna("variant").values
    assert stats.kstest(chance, "uniform").statistic < 0.04  # as of 1,000 plain null variants
    assert np.mean(chance <= 0.01) == pytest.approx(0.01, rel=0.25)


@pytest.mark.real_data
def test_peaks_equal_plink_2s_on_real_genotypes_in_each_format(cohorts, rng, tmp_path):
    files = cohorts / "formats" / "plink2"
    people = pd.read_csv(files / "example.fam", sep=r"\s+", header=None, dtype=str)
    table = pd.DataFrame({"participant_id": people[1], "age": rng.normal(size=len(people))})
    values = pd.DataFrame(rng.normal(size=(len(people), 3)).round(4), people[1], [*"abc"])
    cohort = bnsp.ingest_table(values, table, tmp_path / "cohort")
    listed = pd.DataFrame({"#FID": people[0], "IID": people[1], "age": table["age"]})
    listed.to_csv(tmp_path / "covariates", sep="\t", index=False)
    listed.join(values, on="IID").drop(columns="age").to_csv(tmp_path / "y", sep="\t", index=False)
    options = "--glm hide-covar omit-ref --pheno y --covar covariates --out plink --threads 1"
    command = ["plink2", "--bfile", files / "example", *options.split()]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    parts = {name: pd.read_csv(tmp_path / f"plink.{name}.glm.linear", sep="\t") for name in values}
    for ending in ("bed", "pgen", "bgen"):
        found = bnsp.screen(
            cohort, files / f"example.{ending}", tmp_path / ending, adjust="age"
        ).load()
        tested = np.flatnonzero(found.untested.values == 0)
        assert len(tested) > 900
        features = found.feature.values[found.peak_voxel.values[tested]]
        theirs = pd.DataFrame([parts[x].iloc[n] for x, n in zip(features, tested, strict=True)])
        signs = np.where(theirs["A1"].astype(str) == found.counted.values[tested], 1, -1)
        np.testing.assert_allclose(found.peak_effect[tested] * signs, theirs["BETA"], rtol=1e-3)
        np.testing.assert_allclose(found.peak_standard_error[tested], theirs["SE"], rtol=1e-4)
        np.testing.assert_allclose(found.peak_p[tested], theirs["P"], rtol=1e-3)
