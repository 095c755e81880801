"""Near copies are recognised, different images are not, and no split or episode separates copies."""

import dataclasses
import tracemalloc

import numpy as np
import pytest
from evaluation.toys import toy_images
from photos import CHANGES, brightened, photo, write_photos
from PIL import Image, ImageDraw
from small import write_colour_classes

from tfadvmeta.data import fingerprints
from tfadvmeta.data.episodes import EpisodeSampler, EpisodeShape
from tfadvmeta.data.image_set import SPLITS, ImageSet
from tfadvmeta.data.images.decoding import resized


def image_set(images, size=32):
    pixels = np.stack([resized(image, size) for image in images])
    return ImageSet("toy", "all", pixels, np.zeros(len(pixels), np.int32), ("only",), "")


def recognised(images, recorded):
    return fingerprints.among(images, fingerprints.image_digests(recorded), fingerprints.image_fingerprints(recorded))


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_changed_copy_is_matched_and_another_photo_is_not(change):
    known, others = [photo(seed) for seed in range(20)], [photo(seed) for seed in range(20, 200)]
    changed = [change(image) for image in known]
    assert recognised(image_set(changed + others, 84), image_set(known)).tolist() == [True] * 20 + [False] * 180
    assert fingerprints.originals(image_set(known + others + changed)).tolist() == [*range(200), *range(20)]
    assert fingerprints.originals_in(image_set(changed + others), image_set(known)).tolist() == [
        *range(20),
        *[-1] * 180,
    ]


def test_a_slightly_cropped_copy_is_matched_within_a_set():
    known = [photo(seed) for seed in range(20)]
    cropped = [image.crop((1, 0, *image.size)) for image in known]
    assert fingerprints.originals(image_set(known + cropped)).tolist() == [*range(20)] * 2


def test_a_fingerprint_is_15_bytes_and_records_can_be_joined():
    first, second = image_set([photo(0)]), image_set([photo(1), photo(2)])
    both = image_set([photo(seed) for seed in range(3)])
    for describe, characters in ((fingerprints.image_digests, 8), (fingerprints.image_fingerprints, 20)):
        assert describe(first) + describe(second) == describe(both) and len(describe(first)) == characters


def test_images_that_only_look_alike_are_not_copies(tmp_path, load):
    def disc(colour):
        ImageDraw.Draw(image := Image.new("RGB", (32, 32), "white")).ellipse((4, 6, 22, 24), colour)
        return image

    def form(mark):
        ImageDraw.Draw(image := photo(0, 32)).rectangle((mark, mark, mark + 1, mark + 1), "black")
        return image

    sets = [
        load(write_colour_classes(tmp_path, ["test"], images=40), size=16),
        image_set(map(Image.fromarray, np.concatenate(toy_images())), 8),
        image_set([Image.new("RGB", (8, 8), (grey,) * 3) for grey in range(0, 250, 10)]),
        image_set(map(form, range(0, 30, 3))),
    ]
    for images in sets:
        assert fingerprints.originals(images).tolist() == list(range(len(images.labels)))
        assert not recognised(*(image_set(map(Image.fromarray, images.images[half::2])) for half in (0, 1))).any()
    assert fingerprints.originals(image_set([disc("red"), disc("green"), *map(photo, range(20))]))[1] == 1


def test_copies_are_found_across_blocks_in_bounded_memory():
    pixels = np.random.default_rng(0).integers(0, 200, (8000, 32, 32, 3), np.uint8)
    pixels[-1] = pixels[3] + 9
    images = ImageSet("toy", "all", pixels, np.zeros(8000, np.int32), ("only",), "")
    tracemalloc.start()
    found = fingerprints.originals(images)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.tolist() == [*range(7999), 3] and peak < 4 * 8000**2 / 3


def test_groups_are_computed_once_and_again_if_damaged(tmp_path, load, cache, monkeypatch):
    folder = write_photos(tmp_path, ["ant"], 2, copies=1)
    fingerprints.originals(load(folder, size=32))
    next(cache.glob("*/*originals*")).write_bytes(b"")
    assert fingerprints.originals(load(folder, size=32)).tolist() == [0, 0, 2, 2]
    monkeypatch.delattr(fingerprints, "_near_pairs")
    assert fingerprints.originals(load(folder, size=32)).tolist() == [0, 0, 2, 2]


@pytest.mark.parametrize("inner", ["", "train"])
def test_near_copies_stay_on_one_side_of_a_split(tmp_path, by_image, inner):
    write_photos(tmp_path / inner, ["ant", "bee"], 10, copies=3)
    brightened(photo(0), 1.2).save(tmp_path / inner / "bee" / "misfiled.bmp")
    if inner:
        write_photos(tmp_path / "test", ["ant", "bee"], 2, first=50)
    sources = np.stack([resized(photo(seed), 32).ravel() for seed in [*range(10), *range(100, 110)]])
    sides = []
    for split in SPLITS[: 2 if inner else 3]:
        images = by_image(tmp_path, split, size=32).images
        sides.append(set(np.corrcoef(sources, images.reshape(len(images), -1))[20:, :20].argmax(1)))
    assert [len(side) for side in sides] == ([18, 2] if inner else [14, 2, 4])


def test_an_episode_holds_one_image_of_a_group_and_every_copy_has_its_turn(tmp_path, load):
    images = load(write_photos(tmp_path, ["ant", "bee"], 4, copies=2), size=32)
    sampler = EpisodeSampler(
        dataclasses.replace(images, originals=fingerprints.originals(images)), EpisodeShape(2, 2, 2), 0
    )
    drawn = [np.concatenate(sampler.rows(number)) for number in range(30)]
    assert all(sorted(rows // 3) == list(range(8)) for rows in drawn)
    assert set(np.concatenate(drawn)) == set(range(24))
