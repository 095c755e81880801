"""Image files listed by class, as a source for the cache."""

import functools
import hashlib
import itertools
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

from tqdm import tqdm

from tfadvmeta.common.text import first_few
from tfadvmeta.data.cache import Example, Source, digest_of
from tfadvmeta.data.images.decoding import decode_image, is_deep_file, read_bytes, shared_depth
from tfadvmeta.data.layouts.listing import Box, Classes
from tfadvmeta.errors import UserError

_FILES_PER_JOB = 8
_MAX_THREADS = 8
_CLASSES_SAMPLED = 8


def file_source(
    classes: Classes,
    whole: Classes,
    boxes: Mapping[str, Box] | None = None,
    *,
    ignore_profile: bool = False,
    crop: bool = False,
) -> Source:
    """`classes` is a part of the set `whole`, whose bit depth it shares. `decode_image` explains the other options."""
    class_sizes = sorted((name, len(paths)) for name, paths in classes.items())
    stamp = [stamp_files(path for _, path in _in_order(classes)), class_sizes, dict(boxes or {}), ignore_profile]
    sample = (paths[0] for paths in itertools.islice(classes.values(), _CLASSES_SAMPLED) if paths)
    if not ignore_profile and any(map(is_deep_file, sample)):
        # A brighter image in another split may change the depth of this one.
        stamp.append(stamp_files(path for _, path in _in_order(whole)))
    return Source(digest_of(stamp), functools.partial(_decode_all, classes, whole, boxes or {}, ignore_profile, crop))


def stamp_files(paths: Iterable[str]) -> str:
    """Returns a digest that changes when one of the files does, without reading any."""
    digest = hashlib.sha256()
    problems = []
    for path in paths:
        try:
            status = os.stat(path)  # noqa: PTH116
        except OSError as error:
            problems.append(f"{path}: {error.strerror}")
            continue
        # The change time catches a file replaced by one of the same size and date, as `cp -p` and unzip leave it.
        digest.update(os.fsencode(f"{path}\0{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}\0"))
    _report(problems)
    return digest.hexdigest()


def _in_order(classes: Classes) -> Iterator[tuple[str, str]]:
    return ((name, path) for name in sorted(classes) for path in sorted(classes[name]))


def _decode_all(
    classes: Classes, whole: Classes, boxes: Mapping[str, Box], ignore_profile: bool, crop: bool, size: int
) -> Iterator[Example]:
    """Reads on past a bad file, so that one run finds them all."""
    problems, depths, lock = [], list[int | None](), threading.Lock()

    def set_depth() -> int | None:
        """Finding the depth reads every file, so it is done once, and only when a 16-bit image asks for it."""
        with lock:
            if not depths:
                depths.append(None)  # stays if the set is refused, which is then reported once
                depths[0] = shared_depth(path for _, path in _in_order(whole))
        return depths[0]

    def decode(job: list[tuple[str, str]]) -> list[Example]:
        examples = []
        for name, path in job:
            try:
                content = read_bytes(path)
                pixels = decode_image(content, size, path, boxes.get(path), ignore_profile, set_depth, crop)
                examples.append(Example.of(name, pixels, content, depths[0] if depths else None))
            except UserError as error:
                problems.append(str(error))
        return examples

    threads = min(os.cpu_count() or 1, _MAX_THREADS)
    files, total = _in_order(classes), sum(map(len, classes.values()))
    jobs = iter(lambda: list(itertools.islice(files, _FILES_PER_JOB)), [])
    progress = tqdm(desc="Decoding images", total=total, unit="image", delay=1, leave=False, disable=None)
    with ThreadPoolExecutor(threads) as pool, progress:
        # map() submits everything at once, so it is given a few jobs at a time to bound the memory.
        while few := list(itertools.islice(jobs, 4 * threads)):
            for examples in pool.map(decode, few):
                progress.update(len(examples))
                yield from examples
    _report(sorted(set(problems)))


def _report(problems: list[str]) -> None:
    if len(problems) == 1:
        raise UserError(problems[0])
    if problems:
        raise UserError(f"{len(problems)} files cannot be read: {first_few(problems)}")
