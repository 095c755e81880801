"""Makes an ordinary classifier answer as the few-shot head `cosine` does on the same encoder."""

import numpy as np
import tensorflow as tf

from tfadvmeta.data.image_set import ImageSet
from tfadvmeta.encoders.encoder import Features
from tfadvmeta.learners.base import Learner
from tfadvmeta.learners.closed_form import Cosine

MOST_SHOTS, IMAGES_AT_ONCE = 100, 32
LOGIT_SPREAD = 1.5  # the standard deviation of an image's logits, on average


def set_few_shot_head(classifier: Learner, images: ImageSet) -> None:
    """Sets the linear layer from the usable images.

    An embedding's length scales all its logits alike, so a layer with no bias ranks the classes as their cosines do.
    Cosines to similar classes differ little, so the layer is scaled to give every data set a loss of one sharpness.
    """
    encoder, classes = classifier.encoder, len(images.class_names)
    rows = np.concatenate([np.flatnonzero(images.usable & (images.labels == n))[:MOST_SHOTS] for n in range(classes)])
    batches = np.split(rows, range(IMAGES_AT_ONCE, len(rows), IMAGES_AT_ONCE))
    embedding = tf.concat([encoder((), (), tf.constant(images.pixels(batch))).embedding for batch in batches], 0)
    members = tf.one_hot(images.labels[rows], classes, dtype=embedding.dtype)
    (kernel,) = Cosine(encoder).fit_head(Features(None, embedding, ()), members)
    spread = tf.reduce_mean(tf.math.reduce_std(embedding @ kernel, 1))
    classifier.own["head/kernel"].assign(kernel * tf.math.divide_no_nan(LOGIT_SPREAD, spread))
    classifier.own["head/bias"].assign(tf.zeros(classes, embedding.dtype))
