import os
from pathlib import Path

import pytest

from tfadvmeta import runtime

runtime.start()


@pytest.fixture(scope="session")
def shared():
    """The folder of real images and the reference checkpoint, which is not part of the repository."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "reference").is_dir():
        (pytest.fail if os.environ.get("TFADVMETA_REQUIRE_SHARED") else pytest.skip)(f"{folder} is absent")
    return folder


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["TFADVMETA_CACHE"] = str(tmp_path_factory.mktemp("cache"))
