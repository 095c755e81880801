"""The jobs as functions. Keyword arguments are the command line's flags; bad input raises `UserError`.

Every function that takes or trains a model also takes `plugin`, a file or a list of files.
Import this before TensorFlow, or call `tfadvmeta.runtime.start()` first, to get the fast CPU kernels.
"""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfadvmeta import runtime

runtime.start()

import keras

from tfadvmeta import cluster
from tfadvmeta.classifier import Classifier, ModelInfo
from tfadvmeta.common.flagfiles import preset_settings
from tfadvmeta.common.settings import is_list, listed_values
from tfadvmeta.encoders.keras_models import describe_network
from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.config import EvaluateConfig
from tfadvmeta.evaluation.job import run_evaluation
from tfadvmeta.evaluation.result import Result
from tfadvmeta.evaluation.robustness.verdicts import require_robust
from tfadvmeta.learners.base import Learner
from tfadvmeta.learners.build import build_encoder, head_on
from tfadvmeta.learners.config import ModelConfig
from tfadvmeta.models.foreign import Classify, Gradient, as_classifier
from tfadvmeta.models.foreign_config import ForeignConfig
from tfadvmeta.models.loading import describe_learner, load_learner, load_model, reframed
from tfadvmeta.models.names import DEFAULT_MODEL
from tfadvmeta.models.networks import from_object
from tfadvmeta.models.torch_modules import is_torch_module
from tfadvmeta.plugin_files import taking_plugins
from tfadvmeta.reports.config import CompareConfig
from tfadvmeta.reports.job import run_comparison, write_report
from tfadvmeta.serving.assessment import prepare
from tfadvmeta.serving.config import PredictConfig
from tfadvmeta.serving.export.config import ExportConfig
from tfadvmeta.serving.export.job import Exported, export_model
from tfadvmeta.serving.job import make_predictor
from tfadvmeta.serving.predictor import Prediction, Predictor
from tfadvmeta.serving.reading import Images
from tfadvmeta.serving.support import SupportSource
from tfadvmeta.sweeps.evaluation import evaluate_sweep, is_sweep
from tfadvmeta.sweeps.plan import plan_evaluation, plan_training
from tfadvmeta.sweeps.training import run_plan
from tfadvmeta.training.config import TrainConfig
from tfadvmeta.training.finetune_config import FinetuneConfig
from tfadvmeta.training.finetuning import run_finetuning
from tfadvmeta.training.loop import Progress


@taking_plugins
def train(preset: str | Sequence[str] | None = None, *, config: TrainConfig | None = None, **settings: Any) -> Any:
    """Trains or resumes a run, and returns its `Progress`. `backbone` may be a Keras model from images to features.

    Lists for `preset`, `method` or `seed` make a sweep, which returns each finished run's under "NAME/seed_N".
    """
    network = settings.pop("backbone") if isinstance(settings.get("backbone"), keras.Model) else None
    names = listed_values("preset", preset or "")
    presets = {name: (preset_settings(name) if name else {}) | settings for name in names}
    return run_plan(plan_training(presets, is_list(preset), config), network)


@taking_plugins
def finetune(model: str | Path | None = None, *, config: FinetuneConfig | None = None, **settings: Any) -> Progress:
    """Trains a robust ordinary classifier from a run's encoder."""
    return run_finetuning(FinetuneConfig.of(config, settings | ({"model": model} if model else {})))


@taking_plugins
def load(model: str | Path, head: str | None = None, image_size: int | None = None) -> Classifier:
    """Loads what `--model` takes. Use it as `logits(adapt(support_images, support_labels, ways), images)`.

    `image_size` is the side of the images that it takes, by default the one that it was trained at.
    """
    return load_model(model, head, image_size)[0]


@taking_plugins
def with_head(encoder: Any, head: str = "prototypes", image_size: int | None = None, **pixels: Any) -> Learner:
    """Puts a few-shot head on a trained Keras or PyTorch encoder, whose weights it shares and never changes.

    `pixels` are `white`, `mean`, `std` and `bgr`. With them, or from PyTorch, the model cannot be exported.
    """
    if pixels or is_torch_module(encoder):
        return from_object(encoder, ForeignConfig(**pixels), head, image_size)[0]
    config = ModelConfig(learner="cosine", image_size=image_size or describe_network(encoder)[1])
    return head_on(build_encoder(config, encoder, frozen=True), head)


@taking_plugins
def evaluate(
    model: str | Path | Classifier | Classify | None = None,
    *,
    gradient: Gradient | None = None,
    info: ModelInfo | None = None,
    config: EvaluateConfig | None = None,
    **settings: Any,
) -> Any:
    """Measures the clean and robust accuracy of what `--model` takes, or of a model given as an object.

    That is a `Classifier`, a function `classify(support_images, support_labels, query_images)`, a Keras model
    or a `torch.nn.Module`.
    `models.foreign.as_classifier` describes `gradient`. `info` names a model that is not given by its path.
    It returns a `Result`, or a list of them for a sweep or a list of `shots`.
    """
    if isinstance(model, str | Path):
        model, settings = None, settings | ({"model": model} if model else {})
    configs, has_lists = plan_evaluation(settings, config)
    results: list[Result] = []
    if model is None and is_sweep(configs[0].model):
        evaluate_sweep(configs, lambda _, result: results.append(result))
        return results
    results = [_evaluate(model, gradient, info, each) for each in configs]
    for result in results:
        require_robust(result, configs[0].require_robust)
    return results if has_lists else results[0]


def _evaluate(model: Any, gradient: Gradient | None, info: ModelInfo | None, config: EvaluateConfig) -> Result:
    if model is None:
        result = run_evaluation(config, with_support=prepare)
    else:
        given, (model, info) = model, from_object(model, config, config.head, config.image_size, info)
        if model is not given:  # It has its head now.
            config = config.replace(head=None)
        if isinstance(model, Learner):
            info = describe_learner(model, info)
        result = run_evaluation(config, as_classifier(model, gradient), info, prepare)
    if config.report and cluster.join().is_chief:
        write_report(result, config.report)
    return result


def compare(*results: str | Path, **settings: Any) -> str:
    """Sets result files or a sweep's folder side by side, a method's seeds in one row. Returns the tables as text."""
    return run_comparison(CompareConfig.of(None, {"results": results} | settings))


@taking_plugins
def predictor(
    model: str | Path | Learner = DEFAULT_MODEL,
    support: SupportSource | None = None,
    *,
    head: str | None = None,
    min_confidence: float = 0.0,
    reject_unknown: bool = False,
    epsilon: float | str | None = None,
    image_size: int | None = None,
    crop: bool | None = None,
    **foreign: Any,
) -> Predictor:
    """Adapts once to `support`: a folder, a manifest or {class name: images}. An ordinary classifier takes none.

    `model` may also be a Keras model or a `torch.nn.Module`, which `foreign` describes with `ForeignConfig`'s flags.
    """
    settings = {"head": head, "min_confidence": min_confidence, "epsilon": epsilon, "image_size": image_size}
    config = PredictConfig.of(None, settings | foreign | {"crop": crop, "reject_unknown": reject_unknown})
    if isinstance(model, Learner):
        config.refuse("this model")
        return make_predictor(*_described(model, head, crop), support, config)
    if isinstance(model, keras.Model) or is_torch_module(model):
        loaded, info = from_object(model, config, head, config.image_size, few_shot=support is not None)
        info = reframed(info or ModelInfo(), crop=crop)
    else:
        loaded, info = load_model(model, head, config.image_size, crop, config, support is not None)
    return make_predictor(loaded, info, support, config)


def predict(
    images: Images,
    *,
    model: str | Path | Learner = DEFAULT_MODEL,
    support: SupportSource | None = None,
    **settings: Any,
) -> list[Prediction]:
    """Adapts to `support` and classifies `images`. The predictor's warnings become Python's."""
    adapted = predictor(model, support, **settings)
    predictions = adapted.predict(images)
    for warning in adapted.warnings:
        warnings.warn(warning, stacklevel=2)
    return predictions


@taking_plugins
def export(
    model: str | Path | Learner = DEFAULT_MODEL,
    output: str | Path | None = None,
    *,
    support: SupportSource | None = None,
    head: str | None = None,
    crop: bool | None = None,
    format: str | None = None,
) -> Exported:
    """Writes a run's model, or one from `with_head`, as a SavedModel, ONNX or LiteRT. `support` fixes its classes."""
    config = ExportConfig.of(None, {"output": output, "format": format})
    config.require("output")
    format = config.chosen_format()
    learner, info = (
        _described(model, head, crop) if isinstance(model, Learner) else load_learner(model, head, crop=crop)
    )
    return export_model(learner, info, Path(str(config.output)).expanduser(), support, format)


def _described(learner: Learner, head: str | None, crop: bool | None) -> tuple[Learner, ModelInfo]:
    if head:
        raise UserError(f"head={head}: this model is already built; give the head to api.load or api.with_head")
    return learner, reframed(describe_learner(learner), crop=crop)
