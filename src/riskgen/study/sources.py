"""The registry of sources: what a sample starts from."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from riskgen.study.backbones import Ability


@dataclass(frozen=True)
class Source:
    chooser: str | None  # module:function in riskgen.sources; an attack's images are not chosen
    needs: Ability | None = None  # of the backbone
    trainable: bool = True  # whether what is made from it may be trained on


SOURCES = {
    "embedding": Source("embeddings:chooser", "embeddings"),
    "prompt": Source("prompts:chooser", "prompts"),
    "real": Source("real_images:chooser"),
    "test": Source(None, trainable=False),
}


def first_possible(sources: Sequence[str], offers: Collection[Ability]) -> str:
    """The first of a method's sources that its backbone can start from."""
    return next(name for name in sources if SOURCES[name].needs in (None, *offers))
