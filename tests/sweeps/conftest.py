import pytest
from small import write_colour_classes

from tfadvmeta.sweeps import processes


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return write_colour_classes(tmp_path_factory.mktemp("colours"))


@pytest.fixture(scope="module")
def in_this_process():
    """Spares each run the seconds that a new process takes to import TensorFlow."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(processes, "call_in_new_process", lambda function, argument: function(argument))
        yield
