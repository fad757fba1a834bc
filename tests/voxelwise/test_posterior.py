"""The default fit as users see it: effects, plain estimates, linked sets and familywise tests."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
import tfce

import bnsp_dask as bnsp
from bnsp_dask.datasets.images import genotypes, smooth_noise
from bnsp_dask.voxelwise.familywise import enhanced
from tests.cohorts import as_images, participants, volume_at

MASK = np.ones((12, 12, 8), bool)
INDEX = np.argwhere(MASK)
NEAR, FAR = (np.linalg.norm(INDEX - at, axis=1) <= 3 for at in [(3, 3, 4), (8, 8, 4)])


def images_of(values, table, out):
    images = as_images(10 + values.reshape(-1, *MASK.shape), table["participant_id"])
    return bnsp.ingest_images(images, table, out)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Age and site have effects in two balls, with an sd of 0.5. A few values are missing."""
    rng, folder = np.random.default_rng(3), tmp_path_factory.mktemp("study")
    table = participants(rng, 70)
    values = smooth_noise(rng, MASK, 70).astype(float)
    values += 0.5 * np.outer(table["age"] / table["age"].std(), NEAR)
    values += 1.2 * np.outer(table["site"] == "B", FAR)
    values[:5, 9] = np.nan
    cohort = images_of(values, table, folder / "cohort")
    options = {"familywise": True, "permutations": 199}
    maps = bnsp.fit_voxelwise(cohort, "age,site,snp*", folder / "maps", **options)
    return table, cohort, maps.load()


def test_probabilities_effects_and_findings_agree(study):
    table, _, maps = study
    age = maps.sel(term="age", coefficient="age")
    assert (maps.term_qvalue <= 0.005).values.tolist() == [True, True, False, False, False]
    assert (maps.qvalue.min("voxel") >= maps.term_qvalue).all()
    assert maps.pip.where(maps.significant).min() >= 0.5
    assert age.significant[age.pip > 0.9].all()
    assert age.significant[NEAR].mean() > 0.85
    assert age.voxel_prior[NEAR].mean() > 10 * age.voxel_prior[~NEAR].mean()
    np.testing.assert_allclose(age.effect_mean, age.pip * age.effect_if_included, rtol=1e-5)
    assert age.effect_mean[NEAR].mean() == pytest.approx(0.5 / table["age"].std(), rel=0.2)
    assert age.standardized_effect[NEAR].mean() == pytest.approx(0.5, rel=0.2)
    assert maps.standardized_effect.sel(coefficient="site[B]")[FAR].mean() == pytest.approx(
        1.2, rel=0.25
    )


@pytest.mark.parametrize("term", ["age", "site", "snp2"])
def test_plain_estimates_are_least_squares_beside_the_held_terms(term, study):
    table, cohort, maps = study
    formula = "y ~ " + " + ".join({term, *maps.attrs["pooling"]["held_fixed"]})
    names = maps.coefficient[maps.term_of == term].values
    theirs = [name.replace("[", "[T.") for name in names]
    for voxel in (9, 500):
        fit = smf.ols(formula, table.assign(y=cohort.value[:, voxel].values)).fit()
        found = maps.sel(coefficient=names, voxel=voxel)
        np.testing.assert_allclose(found.estimate, fit.params[theirs], rtol=1e-4)
        np.testing.assert_allclose(found.standard_error, fit.bse[theirs], rtol=1e-4)
        assert (found.dof == fit.df_resid).all()


def test_a_clusters_effects_are_those_given_inclusion_at_its_strongest_voxel(study):
    maps = study[2]
    row = maps.bnsp.clusters().query("term == 'age'").iloc[0]
    age = maps.sel(term="age", coefficient="age")
    members = age.isel(voxel=(age.cluster == 1).values)
    peak = age.bnsp.at(x=row.x, y=row.y, z=row.z)
    assert peak.pip == pytest.approx(members.pip.max().item(), abs=1e-6)
    assert (row.peak_effect, row.peak_lower) == (peak.effect_if_included, peak.effect_lower)
    assert row.mean_effect == pytest.approx(members.effect_if_included.mean().item())
    assert row.familywise_p == 1 / 200


def test_familywise_pvalues_find_the_real_terms_alone(study):
    maps = study[2]
    assert (maps.familywise_p_across_terms >= maps.familywise_p).all()
    found = maps.familywise_p_across_terms <= 0.05
    assert found.any("voxel").values.tolist() == [True, True, False, False, False]
    assert found.sel(term="age")[NEAR].mean() > 0.5


@pytest.mark.slow
def test_the_average_over_the_terms_that_matter_is_that_over_all(study, tmp_path):
    _, cohort, maps = study
    options = {"method": "exact", "permutations": 199}
    whole = bnsp.fit_voxelwise(cohort, "age,site,snp*", tmp_path / "all", **options)
    learned = maps.learned_g.notnull().values
    np.testing.assert_allclose(maps.pip[learned], whole.pip[learned], atol=0.02)
    # The others are weighed beside all the held terms, even where the average leaves those out.
    np.testing.assert_allclose(maps.pip[~learned], whole.pip[~learned], atol=0.05)


@pytest.mark.parametrize("connectivity", [6, 26])
def test_enhancement_is_that_of_the_package_tfce(connectivity, rng):
    mask = rng.random(MASK.shape) < 0.9
    dense = np.zeros(mask.shape)
    dense[mask] = z = smooth_noise(rng, mask, 1)[0].round(1)  # with ties
    adjacency = volume_at(np.argwhere(mask), np.eye(4)).adjacency(
        np.ones(len(z), bool), connectivity
    )
    expected = np.abs(tfce.tfce(dense, connectivity=connectivity))[mask]
    np.testing.assert_allclose(enhanced(z, adjacency), expected, rtol=1e-4, atol=1e-6)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.* are linked")
def test_terms_that_cannot_be_told_apart_share_one_map(rng, tmp_path):
    table = participants(rng, 70)
    table["twin"] = 2 - table["snp1"]
    table["cousin"] = table["snp1"].where(table.index >= 25, genotypes(rng, 70, 1)[:, 0])
    values = smooth_noise(rng, MASK, 70) + np.outer(table["snp1"], NEAR)
    with pytest.warns(bnsp.StatisticalWarning, match="one of snp1, twin has an effect"):
        cohort = images_of(values, table, tmp_path / "cohort")
        maps = bnsp.fit_voxelwise(cohort, "snp*,twin,cousin", tmp_path / "maps").load()
    sets = maps.bnsp.linked_sets()
    assert sets["term"].tolist() == ["snp1", "twin"]
    np.testing.assert_allclose(sets["set_probability"], 0.5, atol=0.01)
    assert maps.significant.sel(term=["snp1", "twin"])[:, NEAR].mean() > 0.95
    assert maps.pip.sel(term=["snp1", "twin"]).sum("term")[NEAR].mean() > 0.95
    assert not maps.significant.sel(term="cousin").any()
    effects = maps.effect_if_included.sel(coefficient=["snp1", "twin"])[:, NEAR].mean("voxel")
    np.testing.assert_allclose(effects, [1, -1], atol=0.2)
    assert maps.bnsp.clusters()["linked_set"].tolist() == ["snp1; twin"]
    figure = bnsp.plots.slices(maps, "twin", "pip")
    assert figure.get_suptitle().startswith("twin or a linked term")
    assert figure.axes[0].images[-1].get_array().max() > 0.95
    bnsp.export(tmp_path / "maps", tmp_path / "export")
    assert len(pd.read_csv(tmp_path / "export" / "linked_sets.tsv", sep="\t")) == 2
    bnsp.report(tmp_path / "maps", tmp_path / "maps.html")
    assert (tmp_path / "maps.html").read_text().count("Term: snp1 or twin") >= 1


def table_fit(values, table, terms, folder):
    features = pd.DataFrame(values, table["participant_id"]).add_prefix("f").add_suffix("x")
    cohort = bnsp.ingest_table(features, table, folder / "cohort")
    return bnsp.fit_voxelwise(cohort, terms, folder / "maps").load()


@pytest.mark.slow
def test_an_interaction_is_no_finding_for_its_parents(rng, tmp_path):
    table, a = participants(rng, 150), rng.exponential(size=150) - 1
    table = table.assign(a=a, b=0.5 * a + rng.normal(size=150))
    product = np.prod([table[x] - table[x].mean() for x in "ab"], axis=0)
    values = rng.normal(size=(150, 60)) + np.outer(product, np.arange(60) < 20)
    maps = table_fit(values, table, "a:b", tmp_path)
    assert maps.significant.sel(term="a:b")[:20].all()
    assert maps.significant.sel(term=["a", "b"]).sum() <= 2
    assert (maps.pip.sel(term="a") >= maps.pip.sel(term="a:b")).all()


@pytest.mark.slow
def test_six_carriers_can_be_found_among_many_terms(rng, tmp_path):
    variants = pd.DataFrame(genotypes(rng, 100, 23)).add_prefix("rs")
    table = participants(rng, 100).join(variants).assign(rs_rare=(np.arange(100) < 6) * 1)
    values = rng.normal(size=(100, 60)) + 4 * np.outer(table["rs_rare"], np.arange(60) < 10)
    assert table_fit(values, table, "rs*", tmp_path).significant.sel(term="rs_rare")[:10].all()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.* differ as a group")
def test_a_huge_effects_interval_is_that_of_least_squares_with_gaps_in_one_group(rng, tmp_path):
    table = participants(rng, 60).assign(patient=(np.arange(60) < 12) * 1)
    values = rng.normal(size=(60, 60)) + 30 * table[["patient"]].to_numpy()
    values[:6, :20] = np.nan
    maps = table_fit(values, table, "patient", tmp_path).isel(coefficient=0)
    assert (abs(maps.effect_if_included - maps.estimate) < 0.3 * maps.standard_error).all()
    widths = (maps.effect_upper - maps.effect_lower) / (4 * maps.standard_error)
    assert widths[:20].mean() == pytest.approx(1, abs=0.2)
