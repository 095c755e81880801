"""Records what `transformers` and `timm` compute, for tests/models/test_pretrained.py to hold our networks to.

    python scripts/pretrained_oracle.py

It needs torch, transformers and timm, and not this package. It writes tiny models with random weights in the hub's
file layout, and for these and some real models the embedding of a seeded image with a sample of its gradient.
"""

import json
from pathlib import Path

import numpy as np
import timm
import torch
import transformers as hf
from safetensors.torch import load_file, save_file

FOLDER = Path(__file__).resolve().parents[1] / "tests" / "stored" / "pretrained"
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_VIT = {"hidden_size": 12, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 4, "image_size": 20}
TINY = {
    "dinov2": hf.Dinov2Config(**_VIT, mlp_ratio=2),
    "dinov2_gated": hf.Dinov2Config(**_VIT, mlp_ratio=2, use_swiglu_ffn=True),
    "vit": hf.ViTConfig(**_VIT, intermediate_size=16),
    "resnet": hf.ResNetConfig(embedding_size=4, hidden_sizes=[4, 8], depths=[1, 2], layer_type="basic"),
    "resnet_bottleneck": hf.ResNetConfig(embedding_size=4, hidden_sizes=[8, 16], depths=[2, 1]),
    "convnext": hf.ConvNextConfig(num_stages=2, hidden_sizes=[6, 8], depths=[1, 2]),
}
REAL = (
    *("facebook/dinov2-small", "google/vit-base-patch16-224", "microsoft/resnet-50"),
    *(
        "timm/vit_small_patch16_224.dino",
        "timm/resnet18.a1_in1k",
        "timm/resnet50.a1_in1k",
        "timm/convnext_atto.d2_in1k",
    ),
)


def write_tiny(name: str, config: hf.PretrainedConfig) -> None:
    torch.manual_seed(0)
    hf.AutoModelForImageClassification.from_config(config).save_pretrained(FOLDER / name)
    file = FOLDER / name / "model.safetensors"
    weights = {key: value.clone() for key, value in load_file(file).items()}
    for key, value in weights.items():  # the usual first values of 0 and 1 would hide a weight that is not loaded
        if value.is_floating_point():
            spread = value[0].numel() ** -0.5 if key.endswith("weight") and value.ndim > 1 else 0.3
            value.normal_(float(value.ndim == 1 and not key.endswith(("bias", "mean"))), spread)
            if key.endswith("running_var"):
                value.abs_()
    save_file(weights, file, {"format": "pt"})
    preprocessor = {"image_mean": MEAN, "image_std": DEVIATION, "size": 16}
    (FOLDER / name / "preprocessor_config.json").write_text(json.dumps(preprocessor) + "\n")


def embedder(name: str):
    """Returns the library's function from normalised images to their pooled embedding, and its mean and deviation."""
    if name.startswith("timm/"):
        options = {"dynamic_img_size": True} if "vit" in name else {}
        model = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=0, **options).double().eval()
        return model, model.pretrained_cfg["mean"], model.pretrained_cfg["std"]
    model = hf.AutoModel.from_pretrained(FOLDER / name if name in TINY else name).double().eval()
    processor = None if name in TINY else hf.AutoImageProcessor.from_pretrained(name)

    def embed(images: torch.Tensor) -> torch.Tensor:
        if model.config.model_type == "vit":  # whose classifier reads the class token, and not its untrained pooler
            return model(images, interpolate_pos_encoding=True).last_hidden_state[:, 0]
        return model(images).pooler_output.flatten(1)

    return embed, *((processor.image_mean, processor.image_std) if processor else (MEAN, DEVIATION))


def record(name: str, sizes: tuple[int, int]) -> dict[str, np.ndarray]:
    (embed, mean, deviation), arrays = embedder(name), {}
    for size in sizes:
        random = np.random.default_rng(size)
        image = torch.tensor(random.random((1, size, size, 3), np.float32)).double().requires_grad_()
        embedding = embed(((image - torch.tensor(mean)) / torch.tensor(deviation)).permute(0, 3, 1, 2))[0]
        (embedding * torch.tensor(random.normal(size=len(embedding)))).sum().backward()
        sample = image.grad.numpy().ravel()[random.permutation(image.numel())[:500]]
        arrays |= {f"{name} {size} embedding": embedding.detach().numpy(), f"{name} {size} gradient": sample}
    return {key: value.astype(np.float32) for key, value in arrays.items()}


if __name__ == "__main__":
    expected = {}
    for name, config in TINY.items():
        write_tiny(name, config)
        expected |= record(name, (16, 27))
    for name in REAL:
        expected |= record(name, (112, 224))
    np.savez_compressed(FOLDER / "expected.npz", **expected)
    print(f"Recorded with torch {torch.__version__}, transformers {hf.__version__} and timm {timm.__version__}")
