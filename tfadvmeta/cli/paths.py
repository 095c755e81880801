"""Reports a mistyped path before TensorFlow's seconds of start-up."""

from collections.abc import Sequence

from tfadvmeta.common.files import existing
from tfadvmeta.encoders.pretrained.hub import names_pretrained
from tfadvmeta.models.names import model_folder


def require_paths(
    *, model: str | None = None, support: str | None = None, datasets: Sequence[str] = (), data_dir: str | None = None
) -> None:
    if model and not names_pretrained(model):
        model_folder(model)
    if support:
        existing(support, "support")
    for dataset in datasets:
        from tfadvmeta.data.sources import absolute_dataset  # late, since --help need not wait for NumPy

        absolute_dataset(dataset, data_dir)
