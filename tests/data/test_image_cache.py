import mmap
import multiprocessing
import os
import pickle
import shutil
import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from tfadvmeta.data.cache import Example, Source, cache_folder, load_cached
from tfadvmeta.errors import UserError


def entries(cache):
    return sorted(path for path in cache.glob("*/*") if path.name != "lock")


def test_warm_load_decodes_nothing(tmp_path, write_classes, load, monkeypatch):
    cold = load(write_classes(tmp_path, ["ant", "bee"]))
    monkeypatch.delattr("tfadvmeta.data.images.files.decode_image")
    warm = load(tmp_path)
    assert isinstance(warm.images, np.memmap)
    assert not warm.images.flags.writeable
    np.testing.assert_array_equal(warm.images, cold.images)


def test_change_that_keeps_size_and_date_is_noticed_and_drops_the_old_entry(tmp_path, write_image, load, cache):
    path = write_image(tmp_path / "ant" / "a.bmp", "red")
    old, status = load(tmp_path), path.stat()
    load(tmp_path, size=4)
    assert len(entries(cache)) == 4
    while path.stat().st_ctime_ns == status.st_ctime_ns:  # a coarse clock may need a moment to tick
        write_image(path, "blue")
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert load(tmp_path).images[0, 0, 0].tolist() == [0, 0, 255]
    assert old.images[0, 0, 0].tolist() == [255, 0, 0]
    assert len(entries(cache)) == 2


def test_fingerprint_follows_content_not_place(tmp_path, write_classes, write_image, load):
    original = load(write_classes(tmp_path / "here", ["ant", "bee"])).fingerprint
    copy = shutil.copytree(tmp_path / "here", tmp_path / "there", copy_function=shutil.copyfile)
    seen = [load(copy).fingerprint]
    assert seen == [original]
    for change in (
        lambda: (copy / "bee").rename(copy / "cow"),
        lambda: (copy / "cow" / "0.png").rename(copy / "ant" / "2.png"),
        lambda: write_image(copy / "ant" / "0.png"),
        lambda: (copy / "ant" / "1.png").unlink(),
    ):
        change()
        seen.append(load(copy).fingerprint)
    assert len(set(seen)) == 5


@pytest.mark.parametrize("suffix", [".u8", ".json"])
def test_damaged_entry_is_rebuilt(tmp_path, write_classes, load, cache, suffix):
    expected = np.array(load(write_classes(tmp_path, ["ant"])).images)
    os.truncate(next(cache.glob(f"*/*{suffix}")), 10)
    np.testing.assert_array_equal(load(tmp_path).images, expected)


def test_interrupted_write_leaves_nothing(cache):
    def read(size):
        yield Example("ant", np.zeros((size, size, 3), np.uint8), b"")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        load_cached("place", Source("stamp", read), "toy", "test", 4)
    assert entries(cache) == []


def test_set_is_never_held_in_memory(cache):
    def read(size):
        return (Example("ant", np.ones((size, size, 3), np.uint8), b"") for _ in range(100))

    tracemalloc.start()
    image_set = load_cached("place", Source("stamp", read), "toy", "test", 256)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < image_set.images.nbytes / 10


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_two_processes_decode_once(tmp_path, cache):
    context = multiprocessing.get_context("fork")
    start = context.Barrier(2)

    def read(size):
        (tmp_path / str(os.getpid())).touch()
        time.sleep(0.3)  # long enough for the other process to find no entry
        yield Example("ant", np.full((size, size, 3), 7, np.uint8), b"")

    def work():
        start.wait()
        assert (load_cached("place", Source("stamp", read), "toy", "test", 4).images == 7).all()

    workers = [context.Process(target=work, daemon=True) for _ in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(60)
    assert [worker.exitcode for worker in workers] == [0, 0]
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have other places")
def test_default_cache_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("TFADVMETA_CACHE")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    assert cache_folder() == Path.home() / ".cache" / "tfadvmeta"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache_folder() == tmp_path / "tfadvmeta"


def test_unusable_cache_folder_names_the_setting(tmp_path, write_classes, load, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TFADVMETA_CACHE", str(tmp_path / "file"))
    with pytest.raises(UserError, match="set TFADVMETA_CACHE"):
        load(write_classes(tmp_path, ["ant"]))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_holds_neither_what_was_decoded_nor_what_was_sampled(cache):
    def resident_bytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    count, size, seen = 1000, 256, [resident_bytes()]

    def read(size):
        for index in range(count):
            yield Example(f"kind{index % 5}", np.full((size, size, 3), index % 251, np.uint8), b"")
        seen.append(resident_bytes())

    image_set = load_cached("large", Source("1", read), "large", "train", size)
    for index in range(count):
        assert image_set.pixels([index])[0, -1, -1, -1] == np.float32(index % 251) / 255
    assert max(*seen, resident_bytes()) - seen[0] < image_set.images.nbytes / 4
    shutil.rmtree(cache)
    assert image_set.rows([7]).max() == 7


def test_a_set_can_be_sent_to_another_process(tmp_path, write_classes, load):
    image_set = load(write_classes(tmp_path, ["ant"], 3))
    sent, expected = pickle.dumps(image_set), np.array(image_set.images[[2, 0]])
    del image_set
    assert np.array_equal(pickle.loads(sent).rows([2, 0]), expected)
