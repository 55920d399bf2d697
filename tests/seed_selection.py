"""A pytest plugin that limits the seeds of slow property tests, so that the suite fits in the time limit of CI.

Each such test runs with the first third of its seeds, and with at least `MIN_SEED_COUNT`. The marker `min_seed_count`
raises that minimum for one test, and the option --all-seeds removes the limit.
"""

import math
from collections import defaultdict

MIN_SEED_COUNT = 4


def pytest_addoption(parser):
    parser.addoption("--all-seeds", action="store_true", help="Run slow property tests with all of their seeds.")


def pytest_collection_modifyitems(config, items):
    """Deselect the slow cases with the later seeds of each test and each combination of its other parameters."""
    if config.getoption("--all-seeds"):
        return
    cases_by_test = defaultdict(list)
    for item in items:
        parameters = dict(item.callspec.params) if hasattr(item, "callspec") else {}
        if parameters.pop("seed", None) is not None:
            cases_by_test[item.path, item.originalname, repr(parameters)].append(item)
    deselected = set()
    for cases in cases_by_test.values():
        marker = cases[0].get_closest_marker("min_seed_count")
        min_count = marker.args[0] if marker else MIN_SEED_COUNT
        selected_count = max(min_count, math.ceil(len(cases) / 3))
        deselected.update(case for case in cases[selected_count:] if case.get_closest_marker("slow"))
    config.hook.pytest_deselected(items=[item for item in items if item in deselected])
    items[:] = [item for item in items if item not in deselected]
