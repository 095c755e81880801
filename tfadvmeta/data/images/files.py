"""Image files listed by class, as a source for the cache."""

import functools
import hashlib
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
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
    place: str,
    classes: Classes,
    boxes: Mapping[str, Box] | None = None,
    *,
    faithful: bool = False,
    whole: Classes | None = None,
) -> Source:
    """`faithful` is `decode_image`'s. `whole` is the set that `classes` is a part of, whose bit depth it shares."""
    whole = whole or classes
    class_sizes = sorted((name, len(paths)) for name, paths in classes.items())
    stamp = digest_of([stamp_files(path for _, path in _in_order(classes)), class_sizes, dict(boxes or {})])
    if faithful and any(
        is_deep_file(paths[0]) for paths in itertools.islice(classes.values(), _CLASSES_SAMPLED) if paths
    ):
        # A brighter image in another split may change the depth of this one.
        stamp = digest_of([stamp, stamp_files(path for _, path in _in_order(whole))])
    read = functools.partial(_decode_all, classes, boxes or {}, faithful, whole)
    return Source(place, f"{stamp} faithful" if faithful else stamp, read)


def _depth_when_asked(whole: Classes) -> Callable[[], int | None]:
    """Finding the depth reads every file, so it is done once, and only for a set that has a 16-bit image."""
    lock = threading.Lock()

    @functools.cache
    def outcome() -> int | UserError | None:
        try:
            return shared_depth(path for _, path in _in_order(whole))
        except UserError as error:
            return error

    def depth() -> int | None:
        with lock:
            found = outcome()
        if isinstance(found, UserError):
            raise UserError(str(found))
        return found

    return depth


def stamp_files(paths: Iterable[str]) -> str:
    """Changes when a file does, without reading any."""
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
    classes: Classes, boxes: Mapping[str, Box], faithful: bool, whole: Classes, size: int
) -> Iterator[Example]:
    """Reads on past a bad file, so that one run finds them all."""
    problems = []
    depth = _depth_when_asked(whole)

    def decode(job: list[tuple[str, str]]) -> list[Example]:
        examples = []
        for name, path in job:
            try:
                content = read_bytes(path)
                pixels = decode_image(content, size, name=path, box=boxes.get(path), faithful=faithful, set_depth=depth)
                examples.append(Example.of(name, pixels, content))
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
