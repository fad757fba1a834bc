"""Designs as numbers: hand-made products, subgroups, families, and subjects not seen before."""

import numpy as np
import pandas as pd
import pytest

from bnsp_dask import BnspError
from bnsp_dask.design.dependence import Nesting
from bnsp_dask.design.design import make_design
from bnsp_dask.design.new_subjects import code_fold
from bnsp_dask.design.participants import Participants
from bnsp_dask.network.dependence import level_to_average
from bnsp_dask.options import DesignSettings, split_names
from tests.cohorts import participants


@pytest.fixture
def table(rng):
    table = participants(rng, 60).set_index("participant_id")
    return table.assign(patient=(rng.random(60) < 0.4) * 1.0).astype(
        {"site": object, "snp1": float, "snp2": float, "snp3": float}
    )


def design(table, terms, measured=(), **settings):
    people = Participants(table, {}, [], measured=measured)
    return make_design(people, DesignSettings(**settings), least_dof=3, terms=split_names(terms))


@pytest.mark.parametrize(
    ("made", "scale"),
    [
        ("patient * age", 1),
        ("(patient + 1) * age", 1),
        ("(2 - patient) * (age - 50)", -1),
        ("(patient - 0.5) * age / 7", 1 / 7),
    ],
)
def test_a_hand_made_product_is_the_interaction(table, made, scale):
    table["made"] = table.eval(made).round(3)
    found, written = design(table, "made,patient,age"), design(table, "patient:age")
    assert found.parents == {"made": ["patient", "age"]}
    expected = scale * written.terms.blocks["patient:age"]
    np.testing.assert_allclose(found.terms.blocks["made"], expected, rtol=1e-3)
    assert not design(table, "made,patient,age", measured=["made"]).parents
    with pytest.raises(BnspError, match="only with its parents"):
        design(table, "patient", adjust="age,made")


def test_a_products_unlisted_factor_is_added_but_not_a_ratio_or_an_unused_product(table):
    table = (
        table.eval("made = patient * age")
        .eval("ratio = snp1 / age")
        .eval("x = (patient + 1) * age")
    )
    assert design(table, "patient,made").parents == {"made": ["age", "patient"]}
    assert list(design(table, "patient,age,snp1").terms.widths) == ["patient", "age", "snp1"]


def test_a_product_is_recognised_among_many_paired_scans(rng):
    table = pd.DataFrame({"post": [0.0, 1] * 260, "dx": rng.integers(0, 2, 260).repeat(2) * 1.0})
    table = table.eval("both = post * dx").rename(index=str)
    assert design(table, "*").parents == {"both": ["post", "dx"]}


def test_squares_are_recognised_and_recodings_are_not(table):
    table = table.eval("square = age ** 2").assign(carrier=(table["snp1"] > 0) * 1.0)
    table = table.assign(logged=np.log(table["age"]), total=table["snp2"] + table["age"])
    assert design(table, "square,age,snp*,carrier,logged,total").parents == {"square": ["age"]}


@pytest.mark.parametrize("subjects", [14, 20, 30, 40, 58])
def test_no_product_is_seen_among_random_variants(subjects, rng):
    counts = rng.binomial(2, rng.uniform(0.05, 0.5, 100), (subjects, 100)).astype(float)
    table = pd.DataFrame(counts, map(str, range(subjects))).add_prefix("snp")
    assert not design(table.loc[:, table.nunique() > 1], "snp*").parents


def test_a_subgroup_records_why_and_drops_what_is_constant_in_it(table, caplog):
    table.loc["sub-01", "age"] = np.nan
    found = design(table, "snp1", adjust="site:age", where='site == "A" and age > 0')
    assert list(found.adjustment.widths) == ["age"]
    assert "not adjusted for: site, site:age" in caplog.text
    assert found.attributes["left_out"] == {
        "no age": 1,
        'values that fail site == "A" and age > 0': 40,
    }
    table.loc["sub-01", "age"] = -999
    with pytest.raises(BnspError, match="codes for missing"):
        design(table, "snp1", where="age < 45")


def test_a_reference_level_comes_first(table):
    found = design(table, "site,patient", reference="site=B,patient=1")
    assert found.terms.coefficients == ["site[A]", "site[C]", "patient[0]"]
    for reference, message in (("site=D", "No fitted"), ("age=3", "no column"), ("site", "dx=")):
        with pytest.raises(BnspError, match=message):
            design(table, "site", reference=reference)


def test_an_interaction_with_an_empty_cell_is_refused_unless_a_wildcard_made_it(table):
    table.loc[table["patient"] == 1, "snp2"] = 0
    with pytest.raises(BnspError, match="cannot be estimated: patient:snp2"):
        design(table, "patient:snp2")
    assert list(design(table, "patient:snp*").parents) == ["patient:snp1", "patient:snp3"]


def test_people_are_always_dependent_and_families_unless_turned_off(table):
    table.index = [f"sub-{n // 2:02}_ses-{n % 2}" for n in range(60)]
    table["Family_ID"] = np.where(np.arange(60) < 40, np.arange(60) // 4, np.nan)
    nesting = design(table, "age").nesting
    assert (nesting.people, nesting.families) == (30, 20)
    assert design(table, "age", groups="none").nesting.families == 30
    with pytest.raises(BnspError, match="site changes between the visits"):
        design(table, "age", groups="site")


def test_a_fold_learns_knots_levels_and_centres_from_its_training_subjects(table):
    adjust, tested = "spline(age, 3),site,patient:snp1", (table["site"] == "A").to_numpy()
    matrix, unseen = code_fold(design(table, "snp2", adjust=adjust), tested)
    alone = design(table[~tested], "snp2", adjust=adjust).adjustment
    np.testing.assert_allclose(matrix[~tested], alone.matrix)
    assert unseen == ["site[A]"]
    assert set(matrix[tested, alone.coefficients.index("site[C]")]) == {0.5}


@pytest.mark.parametrize(("size", "level"), [(2, "family"), (20, None)])
def test_a_trait_that_twins_share_is_averaged_but_not_one_that_a_few_sites_do(size, level, rng):
    group = np.arange(60) // size
    assert level_to_average(Nesting(np.arange(60), group), group + rng.normal(0, 0.1, 60)) == level
