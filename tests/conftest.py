import gc
import os
from pathlib import Path

import pytest

# Flower and Ray contact outside hosts unless these are set before they are imported.
os.environ.update(
    FLWR_TELEMETRY_ENABLED="0",
    FLWR_DISABLE_UPDATE_CHECK="1",
    FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION="1",
    FLWR_SUPERGRID_ADDRESS="127.0.0.1:28499",
    FLWR_SUPERGRID_API_URL="http://127.0.0.1:28499",
    RAY_USAGE_STATS_ENABLED="0",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    NO_PROXY="127.0.0.1,localhost",
    no_proxy="127.0.0.1,localhost",
)


@pytest.fixture(scope="session")
def data_dir():
    """The public tables, laid out as simulations/README.md describes."""
    folder = os.environ.get("DSML_DATA_DIR")
    if not folder:
        pytest.skip("set DSML_DATA_DIR to the folder of public tables")
    return Path(folder)


@pytest.fixture(scope="session", autouse=True)
def few_trees():
    """Save time: every comparison fits pooled boosting, and most tests do not look at how well."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dsml_flower.analyses.compare.boosting.N_TREES", 5)
        yield


def pytest_collection_finish():
    """Save time: the imports have made millions of objects, which each full collection of garbage would visit."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("DSML_NO_SKIPS") and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
    return report


@pytest.fixture
def in_a_run():
    from dsml_flower.engines.grid.internals import task_identity  # only after the settings above

    with task_identity():
        yield
