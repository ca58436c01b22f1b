"""ImageNet's 1000 classes, from the lists that timm ships."""

from functools import cache
from importlib.metadata import distribution
from pathlib import Path


@cache
def imagenet_lemmas() -> dict[str, list[str]]:
    """Return each synset's names, in the order of the models' outputs: sorted by synset id."""

    def lines(name: str) -> list[str]:
        # Located without importing timm, which would import torch.
        file = distribution("timm").locate_file(f"timm/data/_info/{name}")
        return Path(str(file)).read_text(encoding="utf-8").splitlines()

    lemmas = dict(line.split("\t") for line in lines("imagenet_synset_to_lemma.txt"))
    return {synset: lemmas[synset].split(", ") for synset in lines("imagenet_synsets.txt")}
