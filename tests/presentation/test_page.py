import shutil

import pytest

import bnsp_dask as bnsp
from tests.cohorts import rewrite_attributes
from tests.presentation.pages import ODD_NAMES, Page


def page_of(result, folder):
    bnsp.report(result, folder / "report.html", overwrite=True)
    return Page(folder / "report.html")


def test_a_network_report_runs_from_findings_to_methods(network_result, tmp_path):
    page, result = page_of(network_result, tmp_path), bnsp.open_store(network_result)
    order = [
        f"selected {int(result.edge_selected.sum())} of 27 connections",
        "goes with higher score",
        "Converged.",
        "stand on a circle",
        "All 60 subjects",
        "We left out 1 edge as constant",
        "Reference levels: A for site",
        "Journal of the American Statistical Association",
    ]
    places = [page.text.index(phrase) for phrase in order]
    assert places == sorted(places)
    assert page.self_contained
    assert page.tags.count("img") == 6  # three regions say nothing of the rank
    assert network_result.parent.name not in page.text


def test_an_image_report_states_the_level_that_it_shows(voxelwise_result, tmp_path):
    maps = bnsp.open_store(voxelwise_result).bnsp.with_fdr(0.02)
    text = page_of(maps, tmp_path).text
    assert f"age: {int(maps.significant.sel(term='age').sum())} voxels, where values rise" in text
    assert "false discovery rate of 2%" in text
    assert "The level 0.02 was chosen after the fit, which was run at 0.1." in text
    assert "Zanella and Roberts 2019. Scalable" in text
    with pytest.raises(bnsp.BnspError, match="not a whole, unchanged store"):
        bnsp.report(maps.isel(voxel=slice(100)), tmp_path / "part.html")


def test_odd_names_stay_text(feature_result, tmp_path):
    page = page_of(feature_result, tmp_path)
    assert page.self_contained
    assert all(name in page.text for name in ODD_NAMES)
    assert f"values fall as {ODD_NAMES[1]} increases" in page.text
    assert f"no {ODD_NAMES[0]}1" in page.text
    assert "Averaged minus full model" in page.text
    assert [path.name for path in tmp_path.iterdir()] == ["report.html"]


def test_no_findings_are_not_called_no_effect(feature_result, tmp_path):
    cohort = feature_result.encoding["source"].replace("maps.zarr", "cohort.zarr")
    maps = bnsp.fit_voxelwise(cohort, ODD_NAMES[2:], tmp_path / "maps", fdr=0.01)
    text = page_of(maps, tmp_path).text
    assert "No term has a significant feature" in text
    assert "does not show that there is no effect" in text
    assert "Term:" not in text


@pytest.mark.parametrize(
    ("trait", "metric", "section"), [("score", "r2", "Predictions"), ("case", "auc", "ROC curves")]
)
def test_a_validation_report_ranks_the_methods(validations, trait, metric, section, tmp_path):
    text = page_of(validations[trait], tmp_path).text
    ridge = validations[trait].score.to_pandas().at["ridge", metric]
    assert f"from the highest: ridge {ridge:.2f}, baseline" in text
    assert section in text


def test_an_unconverged_fit_says_so_first(validations, command, tmp_path):
    store = shutil.copytree(validations["case"].encoding["source"], tmp_path / "store")
    rewrite_attributes(store, converged=False, convergence_faults=["ridge in 2 folds"])
    with pytest.warns(bnsp.ConvergenceWarning):
        text = page_of(store, tmp_path).text
    assert text.index("Not converged. Do not report") < text.index("Provisional findings")
    assert "did not converge: ridge in 2 folds" in text
    assert command("report", store, "--out", tmp_path / "report.html")[0] == 3


def test_only_this_results_report_is_replaced(validations, connectome_cohort, command, tmp_path):
    score, case = (validations[trait].encoding["source"] for trait in ("score", "case"))
    out, notes = tmp_path / "new" / "report.html", tmp_path / "notes.html"
    notes.write_text("mine")
    assert command("report", case, "--out", out)[0] == 0
    assert command("report", case, "--out", out)[0] == 0
    for arguments, message in (
        ((score, "--out", out), "not this result's report"),
        ((score, "--out", notes), "not this result's report"),
        ((score, "--out", out.parent, "--overwrite"), "is a folder"),
        ((connectome_cohort, "--out", out), "not this result's report"),
    ):
        status, printed = command("report", *arguments)
        assert (status, message in printed) == (2, True)
    assert notes.read_text() == "mine"
    assert "Cross-validation of case" in Page(out).text
    assert command("report", score, "--out", out, "--overwrite")[0] == 0
    assert "Cross-validation of score" in Page(out).text
