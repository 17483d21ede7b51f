"""EVT_CASES=quick takes the tests of `make test`, and EVT_CASES=rest the others.

The quick ones are the first case of each test and a sample of the rest, unless it is marked slow.
"""

import os
from collections import Counter

import pytest

# A prime, so that the sample does not keep in step with a short list, such as that of the targets.
STRIDE = 13
LEFT_OUT = pytest.StashKey()


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: left out of `make test`, for `make test-all`")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    cases = os.environ.get("EVT_CASES")
    if not cases:
        return
    if cases not in ("quick", "rest"):
        raise pytest.UsageError(f"EVT_CASES is '{cases}', but must be quick or rest")
    seen, halves = Counter(), {"quick": [], "rest": []}
    for item in items:
        test = item.path, item.originalname
        is_quick = seen[test] % STRIDE == 0 and not item.get_closest_marker("slow")
        halves["quick" if is_quick else "rest"].append(item)
        seen[test] += 1
    items[:] = halves.pop(cases)
    (others,) = halves.values()
    config.hook.pytest_deselected(items=others)
    config.stash[LEFT_OUT] = bool(others)


def pytest_sessionfinish(session, exitstatus):
    """All of a part's tests may be in the other half."""
    left_out = session.config.stash.get(LEFT_OUT, False)
    if left_out and exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
        session.exitstatus = pytest.ExitCode.OK
