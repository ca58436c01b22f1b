"""The registry of sources: what a sample starts from."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from riskgen.study.backbones import Ability


@dataclass(frozen=True)
class Source:
    # In riskgen.sources, with a function `chooser`. An attack's images are not chosen.
    module: str | None
    needs: Ability | None = None  # of the backbone
    trainable: bool = True  # whether what is made from it may be trained on
    screens: bool = False  # then its module has `validation_features` too


SOURCES = {
    "embedding": Source("embeddings", "embeddings", screens=True),
    "prompt": Source("prompts", "prompts"),
    "real": Source("real_images", screens=True),
    "test": Source(None, trainable=False),
}


def first_possible(sources: Sequence[str], offers: Collection[Ability]) -> str:
    """Return the first of a method's sources that its backbone can start from."""
    return next(name for name in sources if SOURCES[name].needs in (None, *offers))
