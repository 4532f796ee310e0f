import os
from pathlib import Path

import pytest

os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["FAIRDA_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("FAIRDA_TEST_DATA"):
        pytest.skip("FAIRDA_TEST_DATA is not set")
    return Path(os.environ["FAIRDA_TEST_DATA"]).resolve()
