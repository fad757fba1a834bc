"""Reading terms, conditions and contrasts. None of their text is ever run."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bnsp_dask import BnspError
from bnsp_dask.design.conditions import Condition
from bnsp_dask.design.contrasts import read_contrast
from bnsp_dask.design.terms import name_of, possible_columns, read_formula
from bnsp_dask.io.names import matching
from bnsp_dask.options import split_names

COLUMNS = ["dx", "age", "sex", "dx_by_age", "snp1", "snp2", "22:100:G:A", "vol (ml)", "family_id"]
LEVELS = {"site": ["A", "B", "C"], "dx": ["early MCI", "CN"]}
TABLE = pd.DataFrame(
    {
        "motion": [0.1, 0.3, np.nan, 0.1],
        "site": pd.Series(["A", "B", "B", None], dtype=object),
        "head size": [1.0, 2, 3, 4],
    }
)


def read(terms, adjust=""):
    formula = read_formula(COLUMNS, split_names(terms), split_names(adjust), {"family_id"})
    wanted = matching(possible_columns([*split_names(terms), *split_names(adjust)]))
    assert all(map(wanted, formula.columns))
    return " | ".join(" ".join(map(name_of, each)) for each in formula[:2])


@pytest.mark.parametrize(
    ("terms", "adjust", "expected"),
    [
        ("dx:age", "", "dx age dx:age | "),
        ("dx : age, age:dx", "age", "dx dx:age | age"),
        ("dx:snp*", "", "dx snp1 snp2 dx:snp1 dx:snp2 | "),
        ("snp*:snp*", "", "snp1 snp2 snp1:snp2 | "),
        ("age:age", "", "age age:age | "),
        ("dx:age:sex", "sex:age", "dx dx:age dx:sex dx:age:sex | sex age sex:age"),
        ("dx:age", "spline(age,4)", "dx dx:age | spline(age, 4)"),
        ("dx:age,sex:poly(age, degree=2)", "", "dx sex poly(age, 2) dx:age sex:poly(age, 2) | "),
        ("22:*,dx:22:100:G:A", "dx", "22:100:G:A dx:22:100:G:A | dx"),
        ("log(vol (ml)),intercept", "", "log(vol (ml)) intercept | "),
        ("age", "intercept", "age | "),
        (
            "*",
            "dx*,s*,poly(age,2),2*",
            "vol (ml) | dx dx_by_age sex snp1 snp2 poly(age, 2) 22:100:G:A",
        ),
    ],
)
def test_terms_are_expanded_and_get_their_parents(terms, adjust, expected):
    assert read(terms, adjust) == expected


@pytest.mark.parametrize(
    ("terms", "adjust", "message"),
    [
        ("dx*age", "", "write dx,age,dx:age"),
        ("dx * snp*", "", r"write dx,snp\*,dx:snp\*"),
        ("dx", "dx:age", "dx:age needs dx"),
        ("age", "spline(age, 3)", "both a term and adjusted"),
        ("age,poly(age, 2)", "", r"poly\(age, 2\) holds age"),
        ("dx:agee", "", "'agee', in 'dx:agee'. Did you mean 'age'"),
        ("I(age**2)", "", "Terms are like"),
        ("poly(age, 1)", "", "from 2 to 5"),
        ("dx:age:sex:snp1:snp2", "", "over 4 factors"),
        ("?*:log(*):log(*):log(*)", "", "the limit is 1000"),
    ],
)
def test_a_faulty_term_is_refused_with_what_to_write(terms, adjust, message):
    with pytest.raises(BnspError, match=message):
        read(terms, adjust)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('motion < 0.2 and site != "B"', [True, False, False, None]),
        ("motion < 0.2 or site == 'b'", [True, True, True, True]),
        ("not site in ['A']", [False, True, True, None]),
        ("site == \u201cA\u201d", [True, False, False, None]),
        ("1 < `head size` <= 3", [False, True, True, False]),
        ("-motion / `head size` > -0.12", [True, False, None, True]),
    ],
)
def test_a_condition_is_open_only_where_a_missing_value_decides_it(text, expected):
    pd.testing.assert_extension_array_equal(
        Condition(text).holds(TABLE).array, pd.array(expected, "boolean")
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("site != 'D'", "site is never 'D'"),
        ("site = 'A'", "is no condition"),
        ("motion < 0.2 & site == 'A'", "join with and"),
        ("motion", "is no condition"),
        ("site < 'B'", "only by =="),
    ],
)
def test_a_faulty_condition_is_refused(text, message):
    with pytest.raises(BnspError, match=message):
        Condition(text).holds(TABLE)


@pytest.mark.parametrize(
    ("text", "weights"),
    [
        ("site[C] - site[B]", [-1, 1]),
        ("site[A]-(site[B]+site[C])/2", [-0.5, -0.5]),
        ("-2*dx[early MCI] + dx['CN']*2", [2]),
    ],
)
def test_a_contrast_weighs_levels(text, weights):
    assert read_contrast(text, LEVELS).weights.tolist() == weights


@pytest.mark.parametrize(
    "text",
    ["site[C]", "site[C] - site[C]", "site[C] - dx[CN]", "site[D] - site[A]", "site[B] - 1", "C-B"],
)
def test_a_faulty_contrast_is_refused(text):
    with pytest.raises(BnspError, match="contrast"):
        read_contrast(text, LEVELS)


READERS = [
    read,
    lambda text: read_contrast(text, LEVELS),
    lambda text: Condition(text).holds(TABLE),
]


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("frame", ["{}", "log({})", "motion < {}", "site[B] - site[A] * {}"])
def test_text_is_never_run(reader, frame, tmp_path):
    with pytest.raises(BnspError):
        reader(frame.format(f"__import__('pathlib').Path('{tmp_path}/ran').touch()"))
    assert not list(tmp_path.iterdir())


PIECES = ["motion", "age", "site[A]", "site[B]", "'A'", "==", "and", "not", "in", "log("]
PIECES += list("10-+*/<:,()[]`")


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=7).map(" ".join))
def test_any_text_is_read_or_refused_clearly(text):
    for reader in READERS:
        try:
            assert reader(text) is not None
        except BnspError as error:
            assert len(str(error)) > 20
        except KeyError as error:  # a fit has checked these against its table
            assert error.args[0] in Condition(text).columns
