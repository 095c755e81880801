"""A user's ordinary Keras classifier, ready for `evaluate`."""

import dataclasses

import keras
import tensorflow as tf

from tfadvmeta.classifier import Classifier, ModelInfo
from tfadvmeta.encoders.keras_models import describe_network, expected_white
from tfadvmeta.errors import UserError
from tfadvmeta.models.foreign import OneCallClassifier


def from_keras_classifier(model: keras.Model, info: ModelInfo, image_size: int | None) -> tuple[Classifier, ModelInfo]:
    """Takes a model of images alone, whose outputs follow `info.class_names`."""
    if not info.class_names:
        raise UserError(
            f"model: {model.name} takes no support set. If it is a classifier, pass info=ModelInfo(class_names=...); "
            "if it is an encoder, give it a few-shot head with api.with_head"
        )
    if not (size := info.image_size or describe_network(model)[1] or image_size):
        raise UserError(f"image_size is required: {model.name} does not say what size its images have")
    white = expected_white(model, size)

    def classify(support_images: tf.Tensor, support_labels: tf.Tensor, images: tf.Tensor) -> tf.Tensor:
        return model(white * images, training=False)

    return OneCallClassifier(classify), dataclasses.replace(info, image_size=size)
