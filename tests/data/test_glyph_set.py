import numpy as np

from tfadvmeta.data.benchmarks import glyphs
from tfadvmeta.data.layouts.listing import split_by_class


def test_hundreds_of_classes_without_look_alikes():
    names = set(glyphs.distinct_shapes())
    assert [len(split) for split in split_by_class(names).values()] == [192, 48, 60]
    for alike in (
        {"LATIN CAPITAL LETTER A", "GREEK CAPITAL LETTER ALPHA", "CYRILLIC CAPITAL LETTER A"},
        {"LESS-THAN SIGN", "GREATER-THAN SIGN"},
    ):
        assert len(names & alike) == 1


def test_images_are_reproducible_varied_and_telling(load, cache, monkeypatch):
    monkeypatch.setattr(glyphs, "IMAGES_PER_CLASS", 12)
    first = load("glyphs", "val", size=28)
    monkeypatch.setenv("TFADVMETA_CACHE", str(cache / "second"))
    assert load("glyphs", "val", size=28).fingerprint == first.fingerprint
    assert first.images.shape == (48 * 12, 28, 28, 3)
    assert len({image.tobytes() for image in first.images}) == len(first.images)
    grey = first.images.mean(axis=3).reshape(48, 12, -1)
    grey -= grey.mean(axis=2, keepdims=True)
    means = grey[:, :8].mean(axis=1)
    nearest = (grey[:, 8:] @ (means / np.linalg.norm(means, axis=1, keepdims=True)).T).argmax(axis=2)
    assert (nearest == np.arange(48)[:, None]).mean() > 10 / 48  # ten times chance, from pixels alone
