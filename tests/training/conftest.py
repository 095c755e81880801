import processes
import pytest
from small import write_colour_classes


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return write_colour_classes(tmp_path_factory.mktemp("colours"))


@pytest.fixture
def start(tmp_path):
    with processes.starter(tmp_path) as start:
        yield start
