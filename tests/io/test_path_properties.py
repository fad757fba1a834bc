import contextlib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bnsp_dask import BnspError
from bnsp_dask.io.ids import bare, named_subject, subject_of

# Few characters, so that one id is often part of another. None is a word of the layouts below.
IDS = st.text("012P", min_size=1, max_size=3)
COHORTS = st.lists(IDS, min_size=2, max_size=6, unique=True)


@given(
    COHORTS,
    st.sampled_from(
        [
            "/data/sub-{id}.csv",
            "/data/sub-{id}_ses-{other}_fa.nii.gz",
            "/data/{other}/fa_sub-{id}.nii",
            "/data/sub-{id}/ses-1/{other}.csv",
            "/data/sub-{other}/sub-{id}_fa.nii",
            "/data/sub-{other}/sub-{id}/dwi/fa.nii",
            "/data/sub-{id}/nosub-{other}.csv",
        ]
    ),
    st.booleans(),
)
def test_the_nearest_bids_entity_names_the_subject(cohort, layout, is_known):
    subject, other, *_ = cohort
    path = Path(layout.format(id=subject, other=other))
    assert subject_of(path, set(cohort if is_known else cohort[1:])) == f"sub-{subject}"
    assert named_subject(path) == subject
    assert bare(f" sub-{subject} ") == bare(subject) == subject


@given(
    COHORTS,
    st.sampled_from(
        [
            "/data/{}.csv",
            "/data/fa_{}.nii.gz",
            "/data/{}-conn.csv",
            "/data/{}_ses-1.csv",
            "/data/run-2_{}.csv",
            "/data/{}/dwi/matrix.csv",
        ]
    ),
)
def test_an_id_counts_only_as_a_whole_word(cohort, layout):
    path = Path(layout.format(cohort[0]))
    assert subject_of(path, set(cohort)) == cohort[0]
    assert subject_of(path, set(cohort[1:])) == path.name
    assert named_subject(path) is None


@given(IDS, IDS, st.sampled_from("-_."), st.sampled_from(["", "sub-"]))
def test_an_id_of_two_words_beats_each_of_them(first, second, mark, prefix):
    subject = first + mark + second
    path = Path(f"/data/{prefix}{subject}_fa.nii")
    assert subject_of(path, {first, second, subject}) == prefix + subject


@given(COHORTS)
def test_a_folder_and_a_name_that_disagree_are_refused(cohort):
    with pytest.raises(BnspError, match="could be"):
        subject_of(Path("/data", cohort[0], f"{cohort[1]}.csv"), set(cohort))


@given(
    st.lists(st.sampled_from([*"/_-.12P\N{SUPERSCRIPT TWO}", "sub-", "ses-"]) | st.text()).map(
        "".join
    ),
    st.sets(IDS),
)
def test_any_path_gives_an_id_that_it_holds_or_is_refused(text, known):
    with contextlib.suppress(BnspError):
        assert subject_of(Path(text), known) in text
