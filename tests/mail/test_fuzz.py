"""The fuzzers' promises, on a few seeded inputs."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuzz import milter, smtp, spamd


@pytest.mark.parametrize("target", [milter, smtp, spamd], ids=["milter", "smtp", "spamd"])
@given(data=st.data())
def test_any_input_is_answered_or_refused(target, data):
    pieces = st.lists(st.sampled_from(target.WORDS) | st.binary(max_size=4), max_size=30)
    target.check(b"".join(data.draw(pieces)))
