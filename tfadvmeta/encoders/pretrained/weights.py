"""Loads the safetensors file of a `transformers` or `timm` model into one of our networks."""

import re
from pathlib import Path

import keras
import numpy as np
import safetensors.numpy

from tfadvmeta.encoders.pretrained.hub import NotBuiltHere
from tfadvmeta.errors import UserError

# Each is applied in turn, and together they give transformers' weights the names that timm uses.
_RENAMES = (
    (r"^(vit|dinov2|resnet|convnext)\.", ""),
    (r"^embedder\.embedder\.convolution", "conv1"),
    (r"^embedder\.embedder\.normalization", "bn1"),
    (r"^encoder\.stages\.(\d+)\.layers\.(\d+)\.(?=layer\.|shortcut)", lambda m: f"layer{int(m[1]) + 1}.{m[2]}."),
    (r"\.layer\.(\d)\.(convolution|normalization)", lambda m: f".{'conv' if m[2][0] == 'c' else 'bn'}{int(m[1]) + 1}"),
    (r"shortcut\.(convolution|normalization)", lambda m: f"downsample.{int(m[1] == 'normalization')}"),
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^embeddings\.patch_embeddings", "stem.0"),
    (r"^embeddings\.layernorm", "stem.1"),
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^embeddings\.", ""),
    (r"^encoder\.layer", "blocks"),
    (r"attention\.attention", "attn"),
    (r"attention\.output\.dense", "attn.proj"),
    (r"intermediate\.dense|mlp\.weights_in|pwconv1", "mlp.fc1"),
    (r"output\.dense|mlp\.weights_out|pwconv2", "mlp.fc2"),
    (r"layernorm_before", "norm1"),
    (r"layernorm_after", "norm2"),
    (r"layer_scale(\d)\.lambda1", r"ls\1.gamma"),
    (r"^encoder\.(stages\.\d+)\.layers", r"\1.blocks"),
    (r"^encoder\.(stages\.\d+)\.downsampling_layer", r"\1.downsample"),
    (r"dwconv", "conv_dw"),
    (r"layer_scale_parameter", "gamma"),
    (r"layernorm", "norm"),
    (r"^head\.norm", "norm"),
)
_TORCH_NAMES = {"kernel": "weight", "gamma": "weight", "beta": "bias", "scale": "gamma"}
_TORCH_NAMES |= {"mean": "running_mean", "variance": "running_var"}
# The classifier, and what only the pre-training used.
_UNUSED = re.compile(r"(classifier|fc|head|pooler)\..*|mask_token|.*num_batches_tracked")


def load_weights(model: keras.Model, file: Path, source: str) -> None:
    """Every weight of the model must be in the file, and no other that matters. Errors name `source`."""
    try:
        arrays = {_timm_name(name): array for name, array in safetensors.numpy.load_file(file).items()}
    except safetensors.SafetensorError as error:
        raise UserError(f"{source}: its {file.name} is damaged ({error}); download it again") from None
    for layer in model.layers:
        for variable in layer.weights:
            owner = "" if layer.name == "embeddings" else f"{layer.name}."
            name = _timm_name(owner + _TORCH_NAMES.get(variable.name, variable.name))
            parts = [name] if name in arrays else [name.replace("qkv", part) for part in ("query", "key", "value")]
            if not arrays.keys() >= set(parts):
                raise UserError(f"{source}: its {file.name} lacks the weight {name}")
            array = np.concatenate([arrays.pop(part) for part in parts])
            if variable.name == "kernel" and array.ndim > 1:  # PyTorch has the outputs first and the positions last
                array = np.moveaxis(array, (0, 1), (-1, -2))
            # timm's smaller ConvNeXts keep a dense layer as a 1x1 convolution.
            if array.shape not in (variable.shape, (1, 1, *variable.shape)):
                raise UserError(f"{source}: the weight {name} does not have the shape that its config.json implies")
            variable.assign(array.reshape(variable.shape).astype(variable.dtype))
    if unknown := [name for name in arrays if not _UNUSED.fullmatch(name)]:
        raise NotBuiltHere(
            f"{source}: it has the weight {min(unknown)}, so its architecture is not one that is built here"
        )


def _timm_name(name: str) -> str:
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)  # type: ignore[call-overload]
    return name
