"""Vision transformers (Dosovitskiy et al., 2021), with DINOv2's layer scales and gated feed-forward layers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfadvmeta.encoders.preprocessing import bicubic_weights, resized
from tfadvmeta.encoders.pretrained.layers import Conv, LayerNorm, LayerScale, Linear


class Vit(NamedTuple):
    width: int
    depth: int
    heads: int
    hidden: int  # the width of a feed-forward layer
    patch: int
    native_size: int  # the image side that the position embeddings were trained at
    epsilon: float = 1e-6
    layer_scale: bool = False
    gated: bool = False
    antialias: bool = False  # whether its library resizes the position embeddings so

    @property
    def smallest_image(self) -> int:
        return self.patch

    def __call__(self, images: keras.KerasTensor) -> tuple[keras.KerasTensor, keras.KerasTensor]:
        """Returns the patch tokens and the class token."""
        patches = Conv(self.width, self.patch, self.patch, name="patch_embed.proj")(images)
        tokens = Embeddings(self.native_size // self.patch, self.antialias, name="embeddings")(patches)
        for index in range(self.depth - 1):
            tokens = self._block(f"blocks.{index}", tokens)(slice(None))
        # The two are computed apart, so that a graph which needs only the class token skips most of the last block.
        last, norm = self._block(f"blocks.{self.depth - 1}", tokens), LayerNorm(self.epsilon, name="norm")
        return norm(last(slice(1, None))), norm(last(slice(1)))[:, 0]

    def _block(self, name: str, tokens: keras.KerasTensor) -> Callable[[slice], keras.KerasTensor]:
        """Returns a function that gives the block's output for some of the tokens."""
        norm1, norm2 = (LayerNorm(self.epsilon, name=f"{name}.norm{n}") for n in (1, 2))
        scale1, scale2 = (LayerScale(name=f"{name}.ls{n}") if self.layer_scale else lambda x: x for n in (1, 2))
        projection, fc2 = (Linear(self.width, name=f"{name}.{part}") for part in ("attn.proj", "mlp.fc2"))
        fc1 = Linear(self.hidden * (1 + self.gated), gelu=not self.gated, name=f"{name}.mlp.fc1")
        qkv = Linear(3 * self.width, name=f"{name}.attn.qkv")(norm1(tokens))

        def output(rows: slice) -> keras.KerasTensor:
            chosen = tokens if rows == slice(None) else tokens[:, rows]
            attended = chosen + scale1(projection(Attention(self.heads, rows)(qkv)))
            hidden = fc1(norm2(attended))
            if self.gated:
                hidden = keras.ops.silu(hidden[..., : self.hidden]) * hidden[..., self.hidden :]
            return attended + scale2(fc2(hidden))

        return output


class Embeddings(keras.layers.Layer):
    """Puts the class token before a map of patches, and adds the position embeddings, resized to that map."""

    def __init__(self, native_side: int, antialias: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.native_side, self.antialias = native_side, antialias

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.cls_token = self.add_weight((1, 1, input_shape[-1]), "zeros", name="cls_token")
        self.pos_embed = self.add_weight((1, 1 + self.native_side**2, input_shape[-1]), "zeros", name="pos_embed")

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (input_shape[0], 1 + input_shape[1] * input_shape[2], input_shape[3])

    def call(self, patches: tf.Tensor) -> tf.Tensor:
        (_, side, _, width), table = patches.shape, self.pos_embed.value
        grid = tf.reshape(table[:, 1:], [1, self.native_side, self.native_side, width])
        grid = resized(grid, bicubic_weights(self.native_side, side, self.antialias))
        first = tf.tile(self.cls_token.value + table[:, :1], [tf.shape(patches)[0], 1, 1])
        return tf.concat([first, tf.reshape(patches + grid, [-1, side**2, width])], 1)


class Attention(keras.layers.Layer):
    """Takes each token's query, key and value side by side, and attends from the tokens in `rows` to all."""

    def __init__(self, heads: int, rows: slice, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.heads, self.rows = heads, rows

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (input_shape[0], len(range(input_shape[1])[self.rows]), input_shape[2] // 3)

    def call(self, qkv: tf.Tensor) -> tf.Tensor:
        count, width = qkv.shape[1], qkv.shape[2] // 3
        by_head = tf.transpose(tf.reshape(qkv, [-1, count, 3, self.heads, width // self.heads]), [2, 0, 3, 1, 4])
        queries, keys, values = tf.unstack(by_head)
        queries = queries if self.rows == slice(None) else queries[:, :, self.rows]
        weights = tf.nn.softmax(tf.matmul(queries, keys, transpose_b=True) / np.sqrt(width // self.heads))
        return tf.reshape(tf.transpose(weights @ values, [0, 2, 1, 3]), [-1, queries.shape[2], width])
