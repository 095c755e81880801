"""Finds why somebody else's classifier is no better than chance, by trying the usual conventions on it."""

import numpy as np
import tensorflow as tf

from tfadvmeta.attacks.outputs import are_probabilities, as_logits
from tfadvmeta.models.calling import batch_size
from tfadvmeta.models.foreign_config import ForeignConfig
from tfadvmeta.models.networks import ForeignClassifier, ForeignNetwork

_USUAL: tuple[dict[str, str], ...] = (
    {"white": "1"},
    {"white": "255"},
    {"white": "1", "mean": "0.485,0.456,0.406", "std": "0.229,0.224,0.225"},  # torchvision and timm
    {"white": "1", "mean": "0.5", "std": "0.5"},  # Inception and ViT
    {"white": "1", "bgr": "true"},
    {"white": "255", "bgr": "true"},
    {"mean": "103.939,116.779,123.68", "bgr": "true"},  # Caffe
)


def likely_cause(classifier: object, images: np.ndarray, labels: np.ndarray) -> str:
    """Returns a sentence, which is empty for a model whose input and outputs are not in doubt."""
    if not (isinstance(classifier, ForeignClassifier) and (network := classifier.network)):
        return ""
    tried = [{}] if network.info.pretrained else [each for each in _USUAL if not network.grey or len(each) == 1]
    answers = [_answers(network, ForeignConfig.of(None, flags), images) for flags in tried]
    direct = np.mean(np.equal(answers, labels), 1)
    renamed = np.array([_accuracy_under_best_names(each, labels) for each in answers])
    chance = np.bincount(labels).max() / len(labels)
    telling = chance + 3 * np.sqrt(chance * (1 - chance) / len(labels))
    named = direct.max() > max(telling, renamed.max() - 0.1)
    best = int((accuracies := direct if named else renamed).argmax())
    if accuracies[best] <= telling:
        return "No usual preprocessing or order of classes helps, so check --image_size and that these are its classes."
    flags = " ".join(f"--{name}={value}" for name, value in tried[best].items())
    outcome = f"it gets {accuracies[best]:.0%} of {len(labels)} images right"
    if named:
        return f"The likely cause is the preprocessing: with {flags or 'its own'}, {outcome}."
    flags = " and ".join(filter(None, ["other --class_names", flags]))
    return f"The likely cause is the order of its outputs: with {flags}, {outcome}."


def _answers(network: ForeignNetwork, flags: ForeignConfig, images: np.ndarray) -> np.ndarray:
    batches = np.array_split(images, -(-len(images) // batch_size(network, images.shape[1])))
    outputs = tf.concat([network.outputs(flags, tf.constant(batch)) for batch in batches], 0)
    return np.argmax(as_logits(outputs, len(images), are_probabilities(outputs, len(images))), 1)


def _accuracy_under_best_names(answers: np.ndarray, labels: np.ndarray) -> float:
    """Names each image's output after the commonest class among the other images that get it."""
    counts = np.zeros((answers.max() + 1, labels.max() + 1))
    np.add.at(counts, (answers, labels), 1)
    others = counts[answers] - np.eye(counts.shape[1])[labels]
    return float(np.mean((others.argmax(1) == labels) & others.any(1)))
