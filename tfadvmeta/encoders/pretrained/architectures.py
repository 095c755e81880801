"""Reads the architecture and the preprocessing from a configuration of `transformers` or `timm`."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import pydantic

from tfadvmeta.encoders.pretrained.convnext import ConvNext
from tfadvmeta.encoders.pretrained.resnet import ResNet
from tfadvmeta.encoders.pretrained.vit import Vit

FAMILIES: dict[str, Any] = {"vit": Vit, "resnet": ResNet, "convnext": ConvNext}

# timm's configuration only names its architecture.
_VITS = {"tiny": (192, 12, 3), "small": (384, 12, 6), "base": (768, 12, 12), "large": (1024, 24, 16)}
_RESNETS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}
_CONVNEXTS = {
    **{name: ((2, 2, 6, 2), width) for name, width in (("atto", 40), ("femto", 48), ("pico", 64))},
    **{"nano": ((2, 2, 8, 2), 80), "tiny": ((3, 3, 9, 3), 96)},
    **{name: ((3, 3, 27, 3), width) for name, width in (("small", 96), ("base", 128), ("large", 192))},
}
# Options that would change the arithmetic and leave the weights' shapes as they are, with the values that are built.
_USUAL_OPTIONS = {"downsample_in_first_stage": False, "downsample_in_bottleneck": False, "global_pool": "token"}


class Architecture(NamedTuple):
    """All that is needed to build a pretrained network again. A model that was trained from it stores this as JSON."""

    family: str
    options: dict[str, Any]  # the fields of that family's class
    image_size: int
    mean: tuple[float, ...]
    deviation: tuple[float, ...]


def checked(fields: Mapping[str, Any]) -> Architecture:
    """Raises KeyError or ValueError unless `fields`, which come from a file, describe a network."""
    architecture = pydantic.TypeAdapter(Architecture).validate_python([fields[name] for name in Architecture._fields])
    network = pydantic.TypeAdapter(FAMILIES[architecture.family]).validate_python(architecture.options)
    if isinstance(network, Vit) and (min(network[:6]) < 1 or network.width % network.heads):
        raise ValueError("the heads do not divide the width")
    return architecture


def read_architecture(config: Mapping[str, Any], preprocessor: Mapping[str, Any]) -> Architecture:
    """Raises LookupError for an architecture that is not built here."""
    if "model_type" in config:
        network, size = _of_transformers(config), preprocessor.get("crop_size") or preprocessor["size"]
        size = max(size.values()) if isinstance(size, dict) else size
        normalised = preprocessor.get("do_normalize", True)
        mean, deviation = (preprocessor["image_mean"], preprocessor["image_std"]) if normalised else ((0,), (1,))
    else:
        network, settings = _of_timm(config), config["pretrained_cfg"]
        size, mean, deviation = settings["input_size"][-1], settings["mean"], settings["std"]
    usual = _USUAL_OPTIONS | {"hidden_act": "relu" if isinstance(network, ResNet) else "gelu"}
    if "model_type" not in config and not isinstance(network, Vit):
        usual["global_pool"] = "avg"
    if odd := [name for name, value in usual.items() if config.get(name, value) != value]:
        raise LookupError(f"{odd[0]}={config[odd[0]]}")
    return Architecture(type(network).__name__.lower(), network._asdict(), size, tuple(mean), tuple(deviation))


def _of_transformers(config: Mapping[str, Any]) -> Vit | ResNet | ConvNext:
    kind = config["model_type"]
    if kind == "resnet":
        bottleneck = config["layer_type"] == "bottleneck"
        return ResNet(config["depths"], config["hidden_sizes"], bottleneck, config["embedding_size"])
    if kind == "convnext":
        return ConvNext(config["depths"], config["hidden_sizes"], config["layer_norm_eps"])
    if kind not in ("vit", "dinov2"):
        raise LookupError(kind)
    width, gated = config["hidden_size"], config.get("use_swiglu_ffn", False)
    hidden = config["intermediate_size"] if kind == "vit" else int(width * config["mlp_ratio"])
    hidden = (int(hidden * 2 / 3) + 7) // 8 * 8 if gated else hidden
    sizes = (config["num_hidden_layers"], config["num_attention_heads"], hidden, config["patch_size"])
    return Vit(width, *sizes, config["image_size"], config["layer_norm_eps"], layer_scale=kind == "dinov2", gated=gated)


def _of_timm(config: Mapping[str, Any]) -> Vit | ResNet | ConvNext:
    name = config["architecture"]
    if config.get("model_args"):
        raise LookupError(f"{name} with model_args")
    if match := re.fullmatch(rf"vit_({'|'.join(_VITS)})_patch(\d+)_(\d+|dinov2)", name):
        (width, depth, heads), size = _VITS[match[1]], config["pretrained_cfg"]["input_size"][-1]
        return Vit(
            width, depth, heads, 4 * width, int(match[2]), size, layer_scale=match[3] == "dinov2", antialias=True
        )
    if (match := re.fullmatch(r"resnet(\d+)", name)) and (layers := int(match[1])) in _RESNETS:
        return ResNet(_RESNETS[layers], _doubling(256 if layers >= 50 else 64), bottleneck=layers >= 50)
    if match := re.fullmatch(f"convnext_({'|'.join(_CONVNEXTS)})", name):
        depths, width = _CONVNEXTS[match[1]]
        return ConvNext(depths, _doubling(width))
    raise LookupError(name)


def _doubling(width: int) -> list[int]:
    return [width * 2**stage for stage in range(4)]
