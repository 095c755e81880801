import numpy as np
import pytest

from tfadvmeta.data.benchmarks.corruptions import CORE, load_corrupted
from tfadvmeta.errors import UserError


@pytest.fixture
def folder(tmp_path):
    """Two test images. A pixel is its row's number, plus 100 in saturate."""
    folder = tmp_path / "cifar10_c" / "CIFAR-10-C"
    folder.mkdir(parents=True)
    np.save(folder / "labels.npy", np.tile(np.uint8([9, 3]), 5))
    for name, base in (("saturate", 100), ("fog", 0)):
        np.save(
            folder / f"{name}.npy", np.ones((10, 32, 32, 3), np.uint8) * np.uint8(base + np.c_[:10][..., None, None])
        )
    return folder


def test_severities_are_blocks_of_rows(tmp_path, folder):
    loaded = load_corrupted(data_dir=str(tmp_path), image_size=16)
    assert list(loaded) == [(name, severity) for name in ("fog", "saturate") for severity in (1, 2, 3, 4, 5)]
    assert loaded["fog", 1].images[:, 0, 0, 0].tolist() == [0, 1]
    last = loaded["saturate", 5]
    assert (last.images.shape, last.images[:, 0, 0, 0].tolist()) == ((2, 16, 16, 3), [108, 109])
    assert (last.labels.tolist(), last.class_names[9], last.note) == ([9, 3], "truck", "2 of 10,000 test images")
    assert len(set(CORE)) == 15


@pytest.mark.parametrize(
    ("name", "array", "message"),
    [
        ("fog", np.array([print], object), "fog.npy: .*not a plain NumPy array"),
        ("fog", np.zeros((10, 32, 32, 3)), "fog.npy: expected uint8 .*found float64"),
        ("fog", np.zeros((5, 32, 32, 3), np.uint8), r"fog.npy: expected uint8 \(10, "),
        ("labels", np.arange(1, 11), "labels.npy: expected a label from 0 to 9"),
        ("labels", np.arange(10), "hold other images"),
    ],
)
def test_other_arrays_are_refused(folder, name, array, message):
    np.save(folder / f"{name}.npy", array)
    with pytest.raises(UserError, match=message):
        load_corrupted(data_dir=str(folder), image_size=32)


def test_cut_and_missing_files_are_named(folder):
    (folder / "fog.npy").write_bytes((folder / "fog.npy").read_bytes()[:5000])
    with pytest.raises(UserError, match="fog.npy: cut short"):
        load_corrupted(data_dir=str(folder), image_size=32)
    (folder / "labels.npy").unlink()
    with pytest.raises(UserError, match="labels.npy: No such file"):
        load_corrupted(data_dir=str(folder), image_size=32)
