"""What the settings of every method can tell the planner and the commands."""

import math
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator

from riskgen.study.schema import NonNegative, Settings

OWN_FUNCTION = r"^python:(.+):(\w+)$"
# A method's time grows in step with each of these. In a miniature they go no higher than this.
REPEATS = {
    "steps": 5,
    "iterations": 4,
    "inversion_iterations": 2,
    "copies": 2,
    "votes": 2,
    "probes": 4,
    "queries": 30,
}
SHORT = 2


def _within_the_pixel_range(value: float) -> float:
    if value >= 1:
        raise ValueError(f"write it as a share of the pixel range, like {value:g}/255")
    return value


Budget = Annotated[NonNegative, AfterValidator(_within_the_pixel_range)]


class Choosing(Settings):
    """This says how a generator's source chooses what each sample starts from."""

    predictor: str | None = None  # the kind of error predictor, where it screens
    max_draws: int = 1
    validation_fraction: float = 1.0
    size: int | None = None


class MethodSettings(Settings):
    # The settings whose value is a list, and so is no sweep.
    lists: ClassVar[tuple[str, ...]] = ()
    # Whether the report plots its rows over their `scale`.
    has_scale: ClassVar[bool] = False

    @property
    def identity(self) -> dict[str, Any]:
        """Return what tells its images apart: every value as it is used, defaults included."""
        return self.model_dump(exclude={"recipe"})

    @property
    def changes(self) -> dict[str, Any]:
        """Return the values that are not the defaults, which are the publication's."""
        return self.model_dump(exclude={"recipe"}, exclude_defaults=True)

    @property
    def departures(self) -> dict[str, tuple[Any, Any]]:
        """Return each setting that differs from the publication's: ours, then the published one."""
        ours = self.model_dump(exclude={"recipe", "diffusion"}, exclude_defaults=True)
        published = {key: field.default for key, field in type(self).model_fields.items()}
        return {key: (value, published.get(key)) for key, value in ours.items()}

    def revision(self, size: tuple[int, int]) -> int:
        """Return what to add to an attack's version, when only images of this size changed."""
        return 0

    def purifications(self) -> int:
        """Return how often an attack through the purifier calls it for one image, at most."""
        return 0

    @property
    def uses_target(self) -> bool:
        """Tell whether the images depend on the target, rather than being the same for all."""
        return True

    @property
    def uses_gradcam(self) -> bool:
        return False

    @property
    def wanted_source(self) -> str | None:
        """Return the source that the study names or implies, if it does."""
        return None

    @property
    def needs_text(self) -> bool:
        """Tell whether the method uses the categories' embeddings, which may take a download."""
        return False

    @property
    def needs_holder(self) -> bool:
        return False

    @property
    def needs_pilot(self) -> bool:
        return False

    @property
    def also_aims_at(self) -> list[str]:
        """List the study's classifiers that guide the method besides its target."""
        return []

    @property
    def choosing(self) -> Choosing:
        return Choosing()

    @property
    def shared_with_control(self) -> dict[str, Any]:
        """Return the settings that a control must share, to be the same run with guidance off."""
        return {}

    def for_teaching(self, given: dict[str, Any]) -> dict[str, Any]:
        """Turn the keys that a row was `given` into those that make images to train on."""
        return given

    def shortened(self, defended: bool) -> tuple[dict[str, Any], float]:
        """Return the changes that make a quick trial, and how many times longer the whole takes."""
        values = self.model_dump()
        changes = {key: min(values[key], SHORT) for key in REPEATS if values.get(key)}
        if defended:
            return changes, self.purifications() / self.model_copy(update=changes).purifications()
        nested = changes.keys() & {"steps", "iterations", "probes"} or changes.keys()
        return changes, math.prod(values[key] / changes[key] for key in nested)

    @property
    def steps_an_image(self) -> float:
        """Guess how often the method calls its networks for one image, as a measure of its time."""
        return SHORT * self.shortened(defended=False)[1]

    def in_miniature(self) -> dict[str, Any]:
        """Return the changes that suit the demo's backbones and a few seconds."""
        values = self.model_dump()
        return {key: min(values[key], most) for key, most in REPEATS.items() if values.get(key)}
