"""Changing the participants' table for one fit."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from bed_reader import to_bed

import bnsp_dask as bnsp
from tests.cohorts import ids, participants

pytestmark = pytest.mark.slow

TABLE = participants(np.random.default_rng(0), 30).assign(scanner=np.arange(30) % 3)
FEATURES = pd.DataFrame(np.random.default_rng(1).normal(size=(30, 5)), ids(30)).add_prefix("f")


@pytest.fixture
def fit(tmp_path):
    def of_table(name, table, terms, ingest=None, **options):
        cohort = bnsp.ingest_table(FEATURES, table, tmp_path / f"{name}-cohort", **(ingest or {}))
        return bnsp.fit_voxelwise(cohort, terms, tmp_path / name, **options)

    return of_table


def test_added_and_corrected_columns_give_what_a_new_ingest_would(fit, rng, tmp_path):
    changed = TABLE.assign(age=TABLE["age"] * 2, iq=rng.random(30))
    given = changed[["participant_id", "age", "iq"]].sample(frac=1, random_state=0)
    given.assign(participant_id=given["participant_id"].str[4:]).to_csv(
        tmp_path / "new.csv", sep=";"
    )
    options = {"terms": "age,iq,snp1", "adjust": "scanner"}
    at_fit = fit("a", TABLE, participants=tmp_path / "new.csv", categorical="scanner", **options)
    at_ingest = fit("b", changed, ingest={"categorical": "scanner"}, **options)
    xr.testing.assert_equal(at_fit, at_ingest)
    assert at_fit.attrs["fingerprint"] == at_ingest.attrs["fingerprint"]
    assert at_fit.attrs["participants_table"] == {
        "changed_by": "new.csv, scanner as categorical",
        "fingerprint": at_ingest.attrs["participants_table"]["fingerprint"],
    }


def test_a_result_is_done_until_a_value_that_it_used_changes(fit):
    first = fit("a", TABLE, "age")
    assert fit("a", TABLE, "age", participants=TABLE.assign(iq=1, snp1=0)).attrs == first.attrs
    with pytest.raises(bnsp.BnspError, match="other input data"):
        fit(
            "a",
            TABLE,
            "age",
            participants=TABLE.assign(age=TABLE["age"].where(TABLE.index > 0, 49)),
        )


def test_a_subject_with_no_row_is_left_out_and_a_table_of_strangers_is_refused(fit, caplog):
    assert fit("a", TABLE, "age", participants=TABLE[1:]).attrs["left_out"] == {"no age": 1}
    assert "none of its columns (1): sub-01" in caplog.text
    with pytest.raises(bnsp.BnspError, match="No subject of the cohort"):
        fit("b", TABLE, "age", participants=TABLE.assign(participant_id=range(100, 130)))


def test_a_variants_coding_changes_at_the_fit(fit, rng, tmp_path):
    labels = {"iid": ids(30), "sid": ["rs1"], "allele_1": ["A"], "allele_2": ["G"]}
    to_bed(tmp_path / "g.bed", rng.permutation(np.arange(30.0) % 3)[:, None], properties=labels)
    genetics = {"genotypes": tmp_path / "g.bed", "variants": "rs1"}
    at_fit = fit("a", TABLE, "rs1", genetics, coding="genotypic")
    xr.testing.assert_equal(at_fit, fit("b", TABLE, "rs1", genetics | {"coding": "genotypic"}))
    xr.testing.assert_equal(at_fit, fit("c", TABLE, "rs1", genetics, categorical="rs1"))
    assert list(at_fit.coefficient.values) == ["rs1[1A]", "rs1[2A]"]
