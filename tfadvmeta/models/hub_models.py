"""Loads any image classifier or encoder of `timm` or `transformers`, in PyTorch.

A configuration can make either library's own loader unpickle a file or fetch code. So neither is given a path: they
build one of their own architectures, and get weights that were read from safetensors here.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from PIL import Image

from tfadvmeta.classifier import ModelInfo
from tfadvmeta.common.files import public_name
from tfadvmeta.encoders.pretrained.hub import SHARD_INDEX, find_file, read_config, required_file
from tfadvmeta.errors import UserError
from tfadvmeta.models.calling import cause_of
from tfadvmeta.models.extras import from_extra
from tfadvmeta.models.networks import ForeignNetwork, of_torch
from tfadvmeta.models.runtimes import quietly
from tfadvmeta.models.torch_modules import TorchFunction, main_output

# These keys name code, kernels or files to load.
_NEVER_READ = re.compile(r"^_|implementation|auto_map|transformers_weights")


class _Loaded(NamedTuple):
    function: TorchFunction
    size: int
    black: np.ndarray  # [3]: what a black pixel becomes
    primaries: np.ndarray  # [3, 3]: what full red, green and blue add to that
    labels: list[str]


def is_classifier(source: str) -> bool:
    config = read_config(required_file(source, "config.json"))
    if "pretrained_cfg" in config:
        return bool(config.get("num_classes"))
    return "ForImageClassification" in str(config.get("architectures"))


def load_hub_model(source: str, classifier: bool) -> ForeignNetwork:
    """Returns the whole classifier, or else the encoder with the library's pooled output."""
    config = read_config(required_file(source, "config.json"))
    library, load = ("timm", _of_timm) if "pretrained_cfg" in config else ("transformers", _of_transformers)
    purpose = f"{source}: testing it on its own classes, without --head," if classifier else f"{source}: loading it"
    try:
        with quietly():
            from_extra("torchvision", "torch", purpose)
            loaded = load(from_extra(library, "torch", purpose), source, config, classifier)
    except UserError:
        raise
    except Exception as error:  # both libraries raise many kinds
        raise UserError(f"{source}: {library} cannot load it ({cause_of(error)})") from None
    name = public_name(source)
    info = ModelInfo(
        name=Path(name).name, pretrained=name, image_size=loaded.size, crop=True, class_names=tuple(loaded.labels)
    )
    network = of_torch(loaded.function, info)
    black, primaries = (part.astype(np.float32) for part in (loaded.black, loaded.primaries))

    def call(images: Any) -> Any:
        return network.call(tf.einsum("nchw,cd->ndhw", images, primaries) + black[:, None, None])

    return network._replace(call=call, sides=(loaded.size, loaded.size))


def _of_timm(timm: Any, source: str, config: dict[str, Any], classifier: bool) -> _Loaded:
    settings, name = config["pretrained_cfg"], config["architecture"]
    if name not in timm.list_models():
        raise UserError(f"{source}: timm has no architecture {name}, and a repository's own code is never run")
    options = config.get("model_args", {}) | {
        key: config[key] for key in ("num_classes", "global_pool") if key in config
    }
    model = timm.models.model_entrypoint(name)(pretrained=False, pretrained_cfg=dict(settings), **options)
    model.load_state_dict(_weights(source))
    labels = config.get("label_names") or []
    if not classifier:
        model.reset_classifier(0)
    elif not labels and (subset := timm.data.infer_imagenet_subset(model)):
        known = timm.data.ImageNetInfo(subset)
        labels = [f"{known.label_name_to_description(name)}, {name}" for name in known.label_names()]
    mean, deviation = np.array(settings["mean"]), np.array(settings["std"])
    function = TorchFunction(model.requires_grad_(False))
    return _Loaded(function, settings["input_size"][-1], -mean / deviation, np.diag(1 / deviation), labels)


def _of_transformers(transformers: Any, source: str, config: dict[str, Any], classifier: bool) -> _Loaded:
    kind = config["model_type"]
    if kind not in transformers.CONFIG_MAPPING:
        raise UserError(f"{source}: transformers has no architecture {kind}, and a repository's own code is never run")
    settings = transformers.CONFIG_MAPPING[kind].from_dict(_harmless(config, source))
    classes = transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING if classifier else transformers.MODEL_MAPPING
    options = _choices(classes[type(settings)])
    built = next((each for each in options if each.__name__ in config.get("architectures", ())), options[0])
    if built.main_input_name != "pixel_values" and not hasattr(built, "get_image_features"):
        raise UserError(f"{source}: {kind} is not an image classifier or encoder")
    own_code = {"attn_implementation": "eager", "use_kernels": False}  # By default it runs kernels from the hub.
    model, report = built.from_pretrained(
        None, config=settings, state_dict=_weights(source), output_loading_info=True, **own_code
    )
    # A classifier's file has no weights for the pooler that its bare encoder would add.
    unpooled = {name for name in report["missing_keys"] if name.startswith("pooler.")}
    if missing := set(report["missing_keys"]) - unpooled:
        raise UserError(f"{source}: its safetensors lack the weight {min(missing)}")
    pick: Callable[[Any], Any] = (lambda output: output.last_hidden_state[:, 0]) if unpooled else main_output
    if not classifier and hasattr(model, "get_image_features"):  # CLIP and its kin, which take text too
        model.forward = model.get_image_features

    # Its processor's scaling, normalisation and channel order are all measured on four plain colours.
    file = required_file(source, "preprocessor_config.json")
    processor = transformers.AutoImageProcessor.from_pretrained(file.parent, trust_remote_code=False)
    colours = [Image.new("RGB", (256, 256), colour) for colour in ("black", "red", "lime", "blue")]
    pixels = np.asarray(processor(colours, return_tensors="pt")["pixel_values"])
    size = pixels.shape[-1]
    black, *primaries = pixels[:, :, size // 2, size // 2]
    labels = [settings.id2label[place] for place in sorted(settings.id2label)] if classifier else []
    labels = [] if labels[:1] == ["LABEL_0"] else labels
    return _Loaded(TorchFunction(model.float().requires_grad_(False), pick), size, black, primaries - black, labels)


def _choices(classes: Any) -> tuple[Any, ...]:
    return classes if isinstance(classes, tuple) else (classes,)


def _harmless(config: dict[str, Any], source: str) -> dict[str, Any]:
    """Returns the configuration without the keys that name code, and refuses one that loads a further model."""
    if "timm" in str(config.get("model_type")) or any(
        value and re.search("backbone|quantization", key) for key, value in config.items()
    ):
        raise UserError(f"{source}: it is quantised or wraps another model, which cannot be loaded safely")
    return {
        key: _harmless(value, source) if isinstance(value, dict) and key != "label2id" else value
        for key, value in config.items()
        if not _NEVER_READ.search(key)
    }


def _weights(source: str) -> dict[str, Any]:
    from safetensors.torch import load_file

    names = {"model.safetensors"}
    if not find_file(source, *names) and (index := find_file(source, SHARD_INDEX)):
        names = {Path(name).name for name in read_config(index)["weight_map"].values()}
    return {key: value for name in names for key, value in load_file(required_file(source, name)).items()}
