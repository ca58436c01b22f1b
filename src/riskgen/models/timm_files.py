"""Names the files that hold the weights of a downloaded timm model."""

from pathlib import Path

SAFE_FILE, PICKLED_FILE = "model.safetensors", "pytorch_model.bin"


def downloaded_weights(folder: Path) -> Path:
    return folder / (SAFE_FILE if (folder / SAFE_FILE).exists() else PICKLED_FILE)
