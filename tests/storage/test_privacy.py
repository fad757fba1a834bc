"""Who is named in what we write, and who may read it."""

import os
import stat

import numpy as np
import pandas as pd
import pytest

import bnsp_dask as bnsp
from bnsp_dask.storage.access import allowed_bits
from bnsp_dask.storage.location import Location
from tests.cohorts import snapshot, symmetric

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::bnsp_dask.ConvergenceWarning"),
    pytest.mark.skipif(os.name != "posix", reason="the permissions are POSIX's"),
]

IDS = [f"sub-QZX{n:02}" for n in range(30)]


@pytest.fixture
def study(rng, tmp_path):
    """The last five people have no data, and the first lacks a covariate."""
    umask = os.umask(0o022)
    table = pd.DataFrame(
        {
            "participant_id": IDS,
            "name": "Someone",
            "age": rng.normal(size=30),
            "hiv_load": rng.normal(size=30),
            "notes": [1, 2, "?"] * 10,
        }
    )
    table.loc[0, "hiv_load"] = np.nan
    table.to_csv(tmp_path / "table.csv", index=False)
    pd.DataFrame(rng.normal(size=(25, 4)), IDS[:25]).add_prefix("f").to_csv(
        tmp_path / "features.csv", index_label="id"
    )
    np.savez(
        tmp_path / "stack.npz", matrices=symmetric(rng.normal(size=(25, 6))), subject_ids=IDS[:25]
    )
    yield tmp_path
    os.umask(umask)


def ingest(study, **options):
    return bnsp.ingest_table(
        study / "features.csv", study / "table.csv", study / "cohort", columns="age,hiv*", **options
    )


def modes(path):
    return {stat.S_IMODE(each.stat().st_mode) for each in (path, *path.rglob("*"))}


def test_only_the_chosen_columns_are_read_and_copied(study):
    assert ingest(study).attrs["columns"] == ["age", "hiv_load"]
    assert set(bnsp.open_store(study / "cohort", "participants")) == {"age", "hiv_load"}
    with pytest.raises(bnsp.BnspError, match=r"'aeg'. Did you mean 'age'"):
        bnsp.ingest_table(study / "features.csv", study / "table.csv", study / "c", columns="aeg")


@pytest.mark.filterwarnings("ignore::bnsp_dask.StatisticalWarning")
@pytest.mark.parametrize("analysis", ["voxelwise", "network", "validate"])
def test_no_id_is_in_attributes_exports_or_reports_unless_asked_for(analysis, study):
    out = study / "result"
    if analysis == "voxelwise":
        result = bnsp.fit_voxelwise(cohort := ingest(study), "age", out, adjust="hiv_load")
    else:
        cohort = bnsp.ingest_connectomes(
            study / "stack.npz", study / "table.csv", study / "cohort", columns="age,hiv*"
        )
        fit, options = (
            (bnsp.fit_network, {"draws": 10})
            if analysis == "network"
            else (bnsp.validate, {"methods": "ridge"})
        )
        result = fit(cohort, "age", out, adjust="hiv_load", **options)
    assert "QZX" not in str([cohort.attrs, result.attrs, bnsp.info(result), bnsp.info(cohort)])
    assert result.attrs["left_out"] == {"no hiv_load": 1}
    assert list(bnsp.open_store(out, "participants").participant_id.values) == IDS[:25]
    for folder, naming in ((study / "plain", False), (study / "named", True)):
        bnsp.export(result, folder, name_participants=naming)
        bnsp.report(result, folder / "report.html", name_participants=naming)
        named = {path.name for path, content in snapshot(folder).items() if b"sub-QZX" in content}
        assert named - {"predictions.tsv"} == ({"left_out.tsv", "report.html"} if naming else set())
        assert "no hiv_load" in (folder / "report.html").read_text()


@pytest.mark.parametrize("source", ["table.csv", "features.csv"])
@pytest.mark.parametrize(
    ("mode", "expected"),
    [(0o600, {0o700, 0o600}), (0o640, {0o750, 0o640}), (0o644, {0o755, 0o644})],
)
def test_a_cohort_is_no_more_readable_than_any_source(source, mode, expected, study):
    (study / source).chmod(mode)
    ingest(study)
    assert modes(study / "cohort") == expected


def test_results_and_exports_follow_and_a_rerun_keeps_the_users_permissions(study):
    (study / "table.csv").chmod(0o600)
    result = bnsp.fit_voxelwise(ingest(study), "age", study / "result")
    bnsp.export(result, study / "export")
    bnsp.report(result, study / "report.html")
    assert modes(study / "result") == modes(study / "export") == {0o700, 0o600}
    assert modes(study / "report.html") == {0o600}

    for path, mode in {"cohort": 0o750, "export/terms.tsv": 0o664, "report.html": 0o640}.items():
        (study / path).chmod(mode)
    ingest(study, overwrite=True)
    bnsp.export(result, study / "export")
    bnsp.report(result, study / "report.html")
    assert modes(study / "cohort") == {0o750, 0o640}
    assert modes(study / "export" / "terms.tsv") == {0o664}
    assert modes(study / "report.html") == {0o640}


def test_a_store_closes_when_it_is_remade_from_a_more_private_source(study):
    result = bnsp.fit_voxelwise(cohort := ingest(study), "age", study / "result")
    assert modes(study / "result") == {0o755, 0o644}
    pd.DataFrame({"id": IDS, "dose": range(30)}).to_csv(study / "secret.csv")
    (study / "secret.csv").chmod(0o600)
    result = bnsp.fit_voxelwise(
        cohort, "dose", study / "result", participants=study / "secret.csv", overwrite=True
    )
    assert modes(study / "result") == {0o700, 0o600}
    assert list(result.term.values) == ["dose"]


def test_a_closed_folder_hides_a_source_unless_it_hides_the_output_too(study):
    (study / "vault").mkdir(0o700)
    source = Location.of((study / "table.csv").rename(study / "vault" / "table.csv"))
    assert allowed_bits([source], Location.of(study / "out")) & 0o777 == 0o700
    assert allowed_bits([source], Location.of(study / "vault" / "out")) & 0o777 == 0o777


@pytest.mark.skipif(
    os.name != "posix" or os.geteuid(), reason="only root can give a file to any group"
)
def test_another_groups_right_to_read_does_not_pass_to_ours(study):
    (study / "table.csv").chmod(0o640)
    os.chown(study / "table.csv", -1, 4242)
    ingest(study)
    assert modes(study / "cohort") == {0o700, 0o600}


def test_a_rerun_with_nothing_to_do_follows_a_source_that_was_closed(study):
    ingest(study)
    (study / "table.csv").chmod(0o600)
    ingest(study)
    assert stat.S_IMODE((study / "cohort").stat().st_mode) == 0o700
