"""Sessions' names, and the join of scans to visits, whatever the spelling and the order."""

from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bnsp_dask.io.ids import person_of
from bnsp_dask.io.participants import id_keys
from bnsp_dask.io.roster import read_roster
from bnsp_dask.io.sessions import as_session, in_visit_order, session_in, session_key, session_of
from bnsp_dask.io.tables import TableReader

WORDS = st.from_regex(r"[A-Za-z0-9]{1,6}", fullmatch=True)
SPELLINGS = st.sampled_from(["{}", "{:02}", "{}.0", "ses-{}", "ses-{:03}", "Session {}"])


@settings(max_examples=25)
@given(WORDS, WORDS, st.sampled_from(["/d/{0}_{1}_fa.nii", "/ses-x/{0}/{1}/analyses-2.csv"]))
def test_a_label_and_a_path_give_back_their_session(who, name, layout):
    person, session = f"sub-{who}", f"ses-{name}"
    assert person_of(f"{person}_{session}") == person
    assert session_of(f"{person}_{session}") == session
    assert session_in(Path(layout.format(person, session))) == session


@settings(max_examples=25)
@given(
    st.data(),
    st.sets(st.tuples(st.integers(1, 3), st.sampled_from([0, 1, 2, 10, 100])), min_size=1),
)
def test_each_scan_gets_its_own_visits_row(data, visits):
    rows = [
        (f"{who}", data.draw(SPELLINGS).format(visit), 1000 * who + visit)
        for who, visit in data.draw(st.permutations(sorted(visits)))
    ]
    long = pd.DataFrame(rows, columns=["id", "session", "code"])
    scans = {f"sub-{who}_ses-{visit:02}": 1000 * who + visit for who, visit in visits}
    found = read_roster(long, TableReader(id_keys())).rows_for(list(scans))
    assert found.table["code"].to_dict() == scans


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("baseline_year_1_arm_1", "ses-baselineYear1Arm1", True),
        ("m06", "M6", True),
        ("1.50", "1.5", True),
        ("1.5", "15", False),
        ("1.05", "1.5", False),
        ("-1", "1", False),
        ("1_2", "12", False),
    ],
)
def test_only_spellings_of_one_session_match(one, other, same):
    assert (session_key(as_session(one)) == session_key(as_session(other))) == same


@pytest.mark.parametrize("names", ["1 2 10", "bl m6 m12", "pre post", "baseline 6month 12month"])
def test_sessions_are_ordered_as_visits(names):
    sessions = [f"ses-{name}" for name in names.split()]
    assert in_visit_order(sessions[::-1]) == sessions
