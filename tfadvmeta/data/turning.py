"""Makes more classes from the same images, by counting a class that is turned as a new one."""

import numpy as np

from tfadvmeta.data.episodes import Episode

POSES = 3  # upright, sideways, upside down; a mirrored view would confuse the two sideways ones


def turned(task: Episode, share: float, random: np.random.Generator) -> Episode:
    """An episode turns whole classes. A plain batch turns single images: pose p adds p x classes to the label."""
    classes = len(task.classes)
    if len(task.support_labels):
        poses = _poses(classes, share, random)
        return task._replace(
            support_images=_turn(task.support_images, poses[task.support_labels]),
            query_images=_turn(task.query_images, poses[task.query_labels]),
        )
    poses = _poses(len(task.query_labels), share, random)
    labels = task.query_labels + classes * poses
    return task._replace(query_images=_turn(task.query_images, poses), query_labels=labels)


def _poses(count: int, share: float, random: np.random.Generator) -> np.ndarray:
    return np.where(random.random(count) < share, random.integers(1, POSES, count), 0).astype(np.int32)


def _turn(images: np.ndarray, poses: np.ndarray) -> np.ndarray:
    return np.stack([np.rot90(image, pose) for image, pose in zip(images, poses, strict=True)])
