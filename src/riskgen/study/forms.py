"""The registry of the forms that a classifier's `model` can take, such as `timm:NAME`."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Form:
    """A form holds all that code outside its builder needs to know about one kind of `model`."""

    # As module:function in riskgen.models. It takes a `Network`, and returns a module and what
    # that declares.
    builder: str
    # What NAME stands for: an architecture, a folder or id on the hub, a file with a whole model,
    # or FILE:FUNCTION.
    names: Literal["architecture", "repository", "file", "function"] = "architecture"
    # How a study asks for the library's own weights: with a tag in NAME, or a name in `weights`.
    published_weights: Literal["tag", "name"] | None = None
    # Whether NAME alone gives a trained classifier, which is then also saved whole.
    has_weights: bool = False
    takes_new_head: bool = True
    # Whether only a last layer is ever fitted, on features that are kept between runs.
    frozen_trunk: bool = False
    # Whether its networks are small, and work at the size of small images.
    small: bool = False
    # Modules that a job will need, for the process that jobs are forked from.
    imports: tuple[str, ...] = ()
    slow_to_import: bool = False

    @property
    def is_program(self) -> bool:
        """Tell whether the model is the user's own code.

        That declares no preprocessing, and may do anything.
        """
        return self.names in ("file", "function")

    @property
    def runs_source(self) -> bool:
        """Tell whether it is a function in the user's source.

        That may import other files, and load its own weights.
        """
        return self.names == "function"

    @property
    def saved_as(self) -> Literal["file", "repository"] | None:
        """Return what holds the whole model, where that is more than a checkpoint."""
        if not self.has_weights:
            return None
        return "file" if self.names == "file" else "repository"


FORMS = {
    # Every optimiser imports torch._dynamo.
    "builtin": Form("networks:builtin_model", small=True, imports=("torch._dynamo",)),
    "torchvision": Form(
        "networks:torchvision_model", published_weights="name", imports=("torchvision",)
    ),
    "timm": Form(
        "networks:timm_model", published_weights="tag", imports=("timm",), slow_to_import=True
    ),
    "hf": Form(
        "networks:hf_model",
        names="repository",
        has_weights=True,
        imports=("transformers.modeling_utils",),
        slow_to_import=True,
    ),
    "python": Form("networks:python_model", names="function"),
    "export": Form("networks:exported_model", names="file", has_weights=True, takes_new_head=False),
    "probe": Form(
        "networks:probe_model",
        names="repository",
        frozen_trunk=True,
        imports=("riskgen.models.naming",),
        slow_to_import=True,
    ),
}
