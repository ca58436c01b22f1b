"""Words for what sets one group of photographs apart from another, by an image-text model."""

import numpy as np

# Each completes both "a photo ..." and "images of CLASS ...".
PHRASES = (
    *("at night", "at sunset", "in bright sunlight", "in shadow", "against the light"),
    *("under a blue sky", "under a grey sky", "in fog", "in rain", "in snow", "in autumn"),
    *("indoors", "outdoors", "under water", "in a city", "in a forest", "in a field"),
    *("in the mountains", "on a beach", "in a desert", "on a road", "in a shop", "in a kitchen"),
    *("in a factory", "in an office", "on a table", "on the floor", "on a shelf", "in a box"),
    *("in a bag", "behind glass", "behind a fence", "held in a hand", "on a screen"),
    *("on a white background", "on a black background", "on a cluttered background"),
    *("seen close up", "seen from far away", "seen from above", "seen from below"),
    *("seen from the side", "seen from behind", "turned upside down", "cut off at the edge"),
    *("with one object", "with many objects", "with a person", "with a crowd", "with an animal"),
    *("with a vehicle", "with a boat", "with buildings", "with trees", "with grass"),
    *("with flowers", "with rocks", "with ice", "with water", "with clouds", "with sand"),
    *("with food", "with text", "with a logo", "with a watermark", "with a border", "with a ruler"),
    *("with reflections", "with glare", "with stripes", "with spots", "with hair or fur"),
    *("with rust", "with cracks", "with dirt", "with something broken", "with something crushed"),
    *("with something transparent", "with plastic", "with metal", "with wood", "with paper"),
    *("with fabric", "mostly in red", "mostly in green", "mostly in blue", "mostly in yellow"),
    *("mostly in brown", "in black and white", "in the style of a pencil sketch"),
    *("in the style of a cartoon", "in the style of a painting", "in the style of a 3D render"),
    *("showing a toy", "showing a statue", "showing a diagram", "showing a collage"),
)
# A phrase must fit a member better than another image in this share of all such pairs.
LEAST_SEPARATION, DEVIATIONS = 0.78, 3.5


def best_phrase(members: np.ndarray, others: np.ndarray) -> int | None:
    """Return the phrase whose scores set two groups apart, if any does.

    The scores have a row for each image and a column for each phrase.
    """
    separation = (members[:, None] > others[None]).mean((0, 1))
    # Among a hundred phrases, one would part a small group by chance.
    spread = np.sqrt((len(members) + len(others) + 1) / (12 * len(members) * len(others)))
    least = max(LEAST_SEPARATION, 0.5 + DEVIATIONS * spread)
    return int(separation.argmax()) if separation.max() >= least else None
