import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the cap on memory.")


def test_input_past_each_limit_is_refused_under_a_memory_cap(tmp_path):
    from limits import oversized, under_cap

    for name, (arguments, words) in oversized(tmp_path).items():
        assert words in under_cap(*arguments, "--out", tmp_path / f"out-{name}")[2], name
