"""`conditions`: the mildest realistic change that makes the target wrong. It needs no gradients."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from riskgen.methods.gradients import lead
from riskgen.methods.interface import Batch, Models
from riskgen.models.classifier import predicted
from riskgen.runtime.seeds import derive_seed
from riskgen.runtime.tensors import as_saved
from riskgen.study.conditions import SEVERITIES, Conditions, shown_name
from riskgen.training.conditions import changed


def conditions(batch: Batch, models: Models, settings: Conditions) -> Tensor:
    """Return each image under the mildest change that makes the target wrong.

    Among changes of equal severity, the one that does most harm is taken. An image that none breaks
    gets its nearest miss, and one that is wrong already stays as it is.
    """
    images, logits = batch.inputs, models.classifier(batch.inputs)
    chosen, answers = images.clone(), [predicted(logits)]
    broken, harm = answers[0] != batch.labels, lead(logits, batch.labels)
    for note in batch.notes:
        note |= {"condition": "", "severity": 0}
    for severity in range(1, settings.severity + 1):
        for name in settings.names:
            tried = under(images, name, severity, batch.noise.seeds)
            answers.append(predicted(logits := models.classifier(tried)))
            better = ~broken & ((own := lead(logits, batch.labels)) > harm)
            chosen[better], harm[better] = tried[better], own[better]
            for row in better.nonzero()[:, 0].tolist():
                batch.notes[row] |= {"condition": shown_name(name), "severity": severity}
        broken |= harm > 0
    # Every answer is kept, since the curves of error against severity need no other pass.
    for note, own_answers in zip(batch.notes, torch.stack(answers, 1).tolist(), strict=True):
        note["answers"] = own_answers
    return chosen


def under(images: Tensor, name: str, severity: int, seeds: Sequence[int]) -> Tensor:
    """Return the images under one condition, as they would be saved.

    An image's seed fixes its direction, angle or place at every severity.
    """
    randoms = (np.random.default_rng(derive_seed(seed, name)) for seed in seeds)
    pairs = zip(images, randoms, strict=True)
    return as_saved(torch.stack([changed(x, name, severity / SEVERITIES, own) for x, own in pairs]))
