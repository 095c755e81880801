import os
import shutil
from pathlib import Path

import pytest

from tfadvmeta.data.layouts.walking import images_under
from tfadvmeta.errors import UserError


def found(folder):
    return [Path(path).relative_to(folder).as_posix() for path in images_under(folder)]


def test_images_are_known_by_their_content_too(tmp_path, write_image, load):
    photo = write_image(tmp_path / "photo.jpg")
    (tmp_path / "cat").mkdir()
    names = ["a", "b.download", "c.png", "d.jpg?width=200", "scan 2024.03.01"]
    for name in [*names, "c.png.bak", "c.png~", "c.NEF", "film.THM"]:
        shutil.copy(photo, tmp_path / "cat" / name)
    for name, text in {"notes": "BMW cars", "p.txt": "P1 is done", "empty": "", "desktop.ini": "[x]"}.items():
        (tmp_path / "cat" / name).write_text(text)
    (tmp_path / "cat" / "c.MOV").write_bytes(b"\0\0\0\x14ftypqt  ")
    os.mkfifo(tmp_path / "cat" / "pipe.jpg")
    assert found(tmp_path / "cat") == names
    assert len(load(tmp_path).labels) == len(names)


def test_pictures_that_cannot_be_read_are_reported(tmp_path, write_image, load):
    write_image(tmp_path / "cat" / "a.tif").rename(tmp_path / "cat" / "a.dng")
    with pytest.raises(UserError, match=r"a\.dng: camera raw .* export it as JPEG"):
        load(tmp_path)
    (tmp_path / "cat" / "b.jpg").symlink_to("gone.jpg")
    with pytest.raises(UserError, match=r"b\.jpg: No such file"):
        load(tmp_path)


def test_links_are_followed_unless_they_loop(tmp_path, write_image):
    for name in ("queries/z.png", "queries/deep/er/a.png", "queries/.git/a.png", "album/b.png"):
        write_image(tmp_path / name)
    (tmp_path / "queries" / "link").symlink_to(tmp_path / "album")
    (tmp_path / "album" / "back").symlink_to(tmp_path / "queries")
    (tmp_path / "album" / "up").symlink_to(tmp_path)
    (tmp_path / "album" / "self").symlink_to("self")
    assert found(tmp_path / "queries") == ["z.png", "deep/er/a.png", "link/b.png"]


def test_listing_is_lazy_and_gives_a_folder_it_cannot_list(tmp_path, write_classes):
    listing = images_under(write_classes(tmp_path, ["a", "b", "c"], 1))
    assert next(listing).endswith("0.png")
    shutil.rmtree(tmp_path / "b")
    assert list(listing) == [str(tmp_path / "b"), str(tmp_path / "c" / "0.png")]


def test_any_class_name_is_kept_and_printable(tmp_path, write_classes, load):
    names = [" space ", "-x", "=1+1", "<b>", "[a]*", "a,b", "line\nbreak", "猫"]
    write_classes(tmp_path, [*names, os.fsdecode(b"caf\xe9")], 1)
    assert load(tmp_path).class_names == tuple(sorted([*names, "caf\\xe9"]))


def test_class_called_train_may_have_a_subfolder(tmp_path, write_classes, write_image, load):
    write_classes(tmp_path, ["bus", "train"])
    write_image(tmp_path / "train" / "steam" / "a.png")
    assert load(tmp_path).labels.tolist() == [0, 0, 1, 1, 1]
