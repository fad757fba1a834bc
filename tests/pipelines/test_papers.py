"""The papers' pipelines, at a small size."""

import re

import pandas as pd
import pytest

import bnsp_dask as bnsp
from tests.projects import CHECKOUT

pytestmark = pytest.mark.filterwarnings("ignore::bnsp_dask.StatisticalWarning")


def run_small(name, folder, *changes):
    text = (CHECKOUT / "pipelines" / f"{name}.toml").read_text()
    text = re.sub(r"repeats = \d+", "repeats = 1", text)
    text = re.sub(r"max_draws = \d+", "chains = 2\nwarmup = 40\ndraws = 40", text)
    for old, new in changes:
        text, count = re.subn(old, new, text)
        assert count, old
    (folder / "p.toml").write_text(text)
    return {
        name: bnsp.open_store(store) for name, store in bnsp.run(folder / "p.toml").store.items()
    }


@pytest.mark.slow
def test_the_network_papers_simulations(tmp_path):
    results = run_small("network-paper-simulations", tmp_path, (r" }", ", nodes = 8 }"))
    errors = results["simulations"].score.sel(metric="error").load()
    assert errors.shape == (16, 1, 6)
    assert errors.notnull().all()
    assert errors.median() < 0.1  # the effects are about 1
    shared = results["sensitivity"].node_active == results["simulations"].node_active.sel(
        case="sim1-case5"
    )
    assert shared.all()


@pytest.mark.slow
def test_a_plan_of_sample_sizes(tmp_path):
    changes = ("nodes = 34", "nodes = 12"), ("methods =", "draws = 100\nmethods =")
    scores = run_small("sample-size", tmp_path, *changes)["power"].score.load()
    errors, lengths = (scores.sel(metric=name) for name in ("error", "interval_length"))
    assert (errors.sel(case="n200") < errors.sel(case="n50")).all()
    assert lengths.values.mean() == pytest.approx(2 * 1.96 * 4, rel=0.3)


@pytest.mark.slow
def test_the_voxelwise_papers_protocol(tmp_path):
    changes = ("resolution = 3", "resolution = 6"), ("snps = 21", "snps = 5"), ("0.45", "0.8")
    results = run_small("voxelwise-paper", tmp_path, *changes)
    paper, ours = (results[name].bnsp.against_truth() for name in ("paper", "default"))
    assert ours["found"].sum() > 0.8 * ours["planted"].sum() > 0
    assert ours["false"].sum() < paper["false"].sum()
    real = ours.query("planted > 0")
    assert list(real["estimate"]) == pytest.approx(list(real["planted effect"]), rel=0.2)
    (folder,) = tmp_path.glob("derivatives/*/paper/*/export")
    for table in ("truth", "chain_summary", "model_fit", "full_model", "clusters"):
        assert len(pd.read_csv(folder / f"{table}.tsv", sep="\t"))
    assert set(bnsp.run(tmp_path / "p.toml")["state"]) == {"unchanged"}


@pytest.mark.real_data
@pytest.mark.parametrize("cohort", ["frontal48", "hcp212"])
def test_the_network_papers_protocol_on_real_cohorts(cohort, cohorts, tmp_path, monkeypatch):
    monkeypatch.setenv("COHORTS", str(cohorts))
    changes = [(r"(folds = \d+\n)?", ""), ("methods =", "folds = 2\nmethods =")]
    changes += [
        (r"\[network.rank-1[02]\][^[]*\[validate[^]]*\][^]]*\][^[]*", ""),
        ("out =", "report = false\nout ="),
    ]
    results = run_small(f"network-paper-{cohort}", tmp_path, *changes)
    assert results["competitors"].prediction.notnull().all()
    assert results["rank-15"].sizes["rank"] == 16
    if cohort == "hcp212":
        lobes = results["rank-9"].bnsp.lobes()
        assert (lobes["regions"].sum(), lobes["selected"].sum()) == (
            68,
            results["rank-9"].node_selected.sum(),
        )
