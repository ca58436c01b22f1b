"""The units in which jobs count their work, for the estimate of `riskgen check`."""

from typing import NamedTuple


class Kind(NamedTuple):
    """A kind of work is an action on a subject, such as an image's pass through one network."""

    action: str
    subject: str = ""


Work = dict[Kind, float]
Units = list[tuple[Kind, float]]

START = "start"  # of a process that imports torch
RULE = "rule"  # what every job of a rule does, whatever its size
READ, MAKE = "read", "make"  # an image decoded, or made by a method
PASS, NAME, DENOISE = "pass", "name", "denoise"  # an image through a classifier, namer or backbone
TRAIN = "train"  # an image in a classifier's training step
# In passes: with a backward pass, and in a training step.
GRADIENT, TRAINING = 3.0, 3.5
