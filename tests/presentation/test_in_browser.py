import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import bnsp_dask as bnsp
from bnsp_dask.io.nodes import read_nodes
from tests.cohorts import as_images, ids, participants, symmetric
from tests.presentation.browser import chromium, faults_of
from tests.presentation.pages import ODD_NAMES, Page

pytestmark = pytest.mark.filterwarnings("ignore::bnsp_dask.StatisticalWarning")
MEGABYTE = 1e6


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def shown(browser, tmp_path):
    """The text of a result's report, which must open cleanly."""

    def show(result):
        out = tmp_path / "report.html"
        bnsp.report(result, out)
        assert faults_of(browser, out) == []
        assert Page(out).self_contained
        assert out.stat().st_size < 20 * MEGABYTE
        return browser.execute_script("return document.body.innerText")

    return show


@pytest.mark.slow
def test_a_hundred_terms_with_findings_in_mni_space(shown, rng, tmp_path):
    terms, shape, subjects = [*ODD_NAMES, *(f"snp{n}" for n in range(96))], (12, 14, 12), ids(250)
    design = rng.normal(size=(len(subjects), len(terms)))
    values = design[:, rng.integers(len(terms), size=shape)] + rng.normal(size=(250, *shape))
    affine = nib.affines.from_matvec(12 * np.eye(3), (-66, -96, -60))
    images = dict(zip(subjects, (nib.Nifti1Image(v, affine) for v in values), strict=True))
    for image in images.values():
        image.set_sform(affine, "mni")
    table = pd.DataFrame(design, columns=terms).assign(participant_id=subjects)
    cohort = bnsp.ingest_images(images, table, tmp_path / "cohort")
    options = {"spatial": False, "inclusion": 0.01, "min_cluster": 1}
    text = shown(bnsp.fit_voxelwise(cohort, "*", tmp_path / "maps", **options))
    assert "Of the 100 terms with findings, the first 30 are drawn" in text
    assert all(name in text for name in ODD_NAMES)


@pytest.mark.slow
def test_a_network_with_coordinates_and_odd_names(shown, rng, tmp_path):
    nodes = read_nodes("desikan68")[::6].reset_index(drop=True)
    nodes["name"] = [*ODD_NAMES, *"efghijkl"]
    weights = rng.normal(size=(80, 66))
    trait = weights[:, [0, 1, 11]] @ (2, -2, -2) + rng.normal(size=80)
    table = pd.DataFrame({"participant_id": ids(80), ODD_NAMES[1]: trait})
    matrices = dict(zip(ids(80), symmetric(weights), strict=True))
    cohort = bnsp.ingest_connectomes(matrices, table, tmp_path / "cohort", nodes=nodes)
    text = shown(bnsp.fit_network(cohort, ODD_NAMES[1], tmp_path / "network"))
    assert "L is left, R right" in text
    assert "ordered by lobe" in text
    assert ODD_NAMES[0] in text


@pytest.mark.real_data
def test_emotion30(shown, cohorts, tmp_path):
    cohort = bnsp.ingest_images(
        cohorts / "emotion30" / "*.nii.gz",
        cohorts / "emotion30" / "participants.tsv",
        tmp_path / "cohort",
        atlas=cohorts / "atlas" / "atlas-desikankilliany.nii.gz",
        atlas_labels=cohorts / "atlas" / "atlas-desikankilliany.csv",
    )
    text = shown(bnsp.fit_voxelwise(cohort, "*", tmp_path / "maps"))
    assert "peaks at (51.6, 24.1, 22.5) mm" in " ".join(text.split())
    assert "Atlas regions with significant voxels" in text


@pytest.mark.real_data
def test_tracts77(shown, cohorts, tmp_path):
    folder = cohorts / "tracts77"
    cohort = bnsp.ingest_table(folder / "fa.tsv", folder / "participants.tsv", tmp_path / "cohort")
    text = shown(bnsp.fit_voxelwise(cohort, "Age,Gender", tmp_path / "maps"))
    assert "Term: Age" in text
    assert "76 subjects were analysed, and 1 left out" in text
    assert "subject_073" not in text


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "trait", "sweeps"), [("hcp212", "VSPLOT", 200), ("mice32", "brain_volume_mm3", 20)]
)
def test_real_connectomes_before_they_converge(name, trait, sweeps, shown, cohorts, tmp_path):
    files = cohorts / name / "connectomes.npz", cohorts / name / "participants.tsv"
    cohort = bnsp.ingest_connectomes(*files, tmp_path / "cohort")
    result = bnsp.fit_network(cohort, trait, tmp_path / "n", chains=2, warmup=sweeps, draws=sweeps)
    text = shown(result)
    assert text.index("Not converged") < text.index("Provisional findings")
    assert "leave out --draws" in text


@pytest.mark.slow
def test_the_papers_settings_are_named_with_their_cautions(shown, rng, tmp_path):
    table = participants(rng, 30)
    values = rng.normal(size=(30, 5, 5, 1)) + 3 * (table["site"] == "B").values[:, None, None, None]
    cohort = bnsp.ingest_images(as_images(values, ids(30)), table, tmp_path / "cohort")
    options = {"preset": "paper", "diagnostics": True, "compare": True}
    text = shown(bnsp.fit_voxelwise(cohort, "age,site", tmp_path / "maps", **options))
    for phrase in (
        "site: 25 voxels, where values differ between its levels",
        "this prior was not learned",
        "birth-death chain's behaviour",
        "prior inclusion probability was 0.5",
    ):
        assert phrase in text
