import numpy as np
import pytest
from nilearn.connectome import sym_matrix_to_vec
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import bnsp_dask as bnsp
from tests.cohorts import symmetric

SHORT = {"chains": 2, "warmup": 50, "draws": 100}
pytestmark = pytest.mark.filterwarnings("ignore::bnsp_dask.ConvergenceWarning")


@pytest.mark.filterwarnings("ignore::bnsp_dask.StatisticalWarning")  # the checks' X is no network
@parametrize_with_checks([bnsp.NetworkRegressor(**SHORT), bnsp.NetworkClassifier(**SHORT)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.fixture
def subjects(rng):
    matrices = symmetric(rng.normal(size=(80, 21)))
    return matrices, 2 * matrices[:, 1, 5] + rng.normal(size=80)


def test_stacks_and_nilearns_vectors_give_the_same_fit(subjects):
    matrices, trait = subjects
    matrices[3, 0, 2] = matrices[3, 2, 0] = np.nan
    stacked = bnsp.NetworkRegressor(**SHORT).fit(matrices + np.diag([np.inf] * 7), trait)
    assert stacked.node_selected_.nonzero()[0].tolist() == [1, 5]
    assert np.argwhere(stacked.edge_selected_).tolist() == [[1, 5], [5, 1]]
    varying = matrices + np.eye(7) * trait[:, None, None]
    for vectors, diagonal in (
        (sym_matrix_to_vec(matrices, discard_diagonal=True), False),
        (sym_matrix_to_vec(varying), True),
        (sym_matrix_to_vec(matrices + np.eye(7)), None),
        (sym_matrix_to_vec(matrices + np.diag([np.inf] * 7)), True),
        (sym_matrix_to_vec(matrices + np.diag([np.nan] * 7)), None),
    ):
        fitted = bnsp.NetworkRegressor(diagonal=diagonal, **SHORT).fit(vectors, trait)
        np.testing.assert_allclose(fitted.predict(vectors), stacked.predict(matrices), rtol=1e-6)
        expected = sym_matrix_to_vec(stacked.coef_, discard_diagonal=diagonal is False)
        np.testing.assert_allclose(fitted.coef_, expected, rtol=1e-6)
    with pytest.warns(bnsp.StatisticalWarning, match="8 regions without the diagonal"):
        bnsp.NetworkRegressor(**SHORT).fit(sym_matrix_to_vec(varying), trait)


def test_rounding_is_no_asymmetry_and_a_missing_class_is_named(subjects):
    matrices, trait = subjects
    matrices[0, 0, 1], matrices[0, 1, 0] = 0, 1e-7
    assert bnsp.NetworkRegressor(**SHORT).fit(matrices, trait).edge_selected_[1, 5]
    with pytest.raises(bnsp.BnspError, match="missing values"):
        bnsp.NetworkClassifier(**SHORT).fit(matrices, [None, "a", "b", "a"] * 20)


def test_they_cross_validate_on_stacks(subjects):
    matrices, trait = subjects
    assert cross_val_score(bnsp.NetworkRegressor(**SHORT), matrices, trait, cv=3).mean() > 0.6
    classes = np.array(["low", "middle", "high"])[np.digitize(trait, [-1, 1])]
    fitted = bnsp.NetworkClassifier(**SHORT).fit(list(matrices), classes)
    assert fitted.coef_.shape == (3, 7, 7)
    assert np.sign(fitted.coef_[:2, 1, 5]).tolist() == [1, -1]  # high, and low


def test_bad_matrices_and_settings_are_named(subjects):
    matrices, trait = subjects
    for given, options, message in (
        (np.triu(matrices), {}, "not symmetric"),
        (matrices[:, :5], {}, r"not \(subject, region, region\)"),
        (matrices, {"rank": 0}, "`rank` is 0"),
    ):
        with pytest.raises(bnsp.BnspError, match=message):
            bnsp.NetworkRegressor(**options).fit(given, trait)
