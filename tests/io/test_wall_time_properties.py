import contextlib
import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bnsp_dask.execution.cluster_file import wall_seconds

SIXTY = st.integers(0, 59)


@given(st.integers(0, 99), st.integers(0, 23), SIXTY, SIXTY)
def test_a_wall_time_is_the_same_in_days_in_hours_and_as_a_toml_time(days, hours, minutes, seconds):
    span = datetime.timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds)
    assert wall_seconds(f"{days}-{hours:02}:{minutes:02}:{seconds:02}") == span.total_seconds()
    assert wall_seconds(f"{24 * days + hours}:{minutes:02}:{seconds:02}") == span.total_seconds()
    assert wall_seconds(datetime.time(hours, minutes, seconds)) == span.seconds


@given(
    st.sampled_from(["{0}", "{0}:{0}", "1-{0}", "1-{0}:{0}", "{0}:{0}:{0}:{0}", "-{0}:{0}:{0}"]),
    SIXTY,
)
def test_any_other_number_of_fields_is_refused(form, number):
    with pytest.raises(ValueError, match="HH:MM:SS"):
        wall_seconds(form.format(f"{number:02}"))


@given(st.text() | st.text("01:-", max_size=10) | st.integers() | st.floats() | st.times())
def test_any_value_is_a_wall_time_or_a_value_error(value):
    with contextlib.suppress(ValueError):
        assert wall_seconds(value) >= 0
        assert str(value).count(":") == 2
