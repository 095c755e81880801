"""Downloads that hold their images in a form that is not read, and what to tell their users."""

from pathlib import Path

from tfadvmeta.data.layouts.walking import entries, levels

_CAUSES = {
    # CIFAR's Python version gives its pickles no file ending.
    (".pkl", ".pickle", ".pt", ".pth", "data_batch_1", "cifar-100-python"): (
        "is pickled, and pickles are not read because they can run code"
    ),
    (".h5", ".hdf5"): "is an HDF5 file, which is not read",
    (".npy", ".npz"): "holds NumPy arrays, which are not read",
    (".parquet", ".arrow"): "is a Parquet or Arrow table, which is not read",
    (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar"): "is an archive that must be unpacked first",
}


def why_unread(path: Path) -> str:
    """Returns a clause that names the file and its form, or nothing if it is in none of these forms."""
    return next((f"{path.name} {cause}" for ends, cause in _CAUSES.items() if path.name.lower().endswith(ends)), "")


def why_unread_under(root: Path) -> str:
    """Returns `why_unread` of the first such file below `root`. An archive comes last, as it may be unpacked too."""
    paths = [Path(entry.path) for level in levels(root) for folder in level for entry in entries(folder)]
    return next((why_unread(path) for ends in _CAUSES for path in paths if path.name.lower().endswith(ends)), "")
