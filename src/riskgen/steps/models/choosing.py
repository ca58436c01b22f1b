"""Tries the usual preprocessings on a model. `init` takes the best, and a run stops for it."""

import json
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch

from riskgen.data.dataset import Dataset
from riskgen.data.listing import folded
from riskgen.data.loader import Images
from riskgen.data.sampling import in_turns
from riskgen.errors import UserError, some
from riskgen.evaluation.preprocessing import (
    BETTER,
    BETTER_BY_IMAGES,
    CLEARLY_BETTER,
    FIRST_LOOK,
    MOST_IMAGES,
    SAMPLE,
    Changes,
    Evidence,
    Standard,
    merit,
)
from riskgen.evaluation.sanity import IF_MEANT, about_swaps, accuracy_if_reordered, swapped_classes
from riskgen.models.class_order import reordered, usual_orders
from riskgen.models.declared import IMAGENET_MEAN, IMAGENET_STD, Declared
from riskgen.models.variants import VariantLogits, Variants
from riskgen.runtime.devices import Hardware
from riskgen.study.classifiers import ClassifierSpec

Normalisations = list[tuple[list[float], list[float]]]
COLOUR: Normalisations = [(IMAGENET_MEAN, IMAGENET_STD), ([0.5] * 3, [0.5] * 3), ([0] * 3, [1] * 3)]
GREY: Normalisations = [([0.5], [0.5]), ([0], [1]), ([0.1307], [0.3081])]
# CIFAR-10's statistics, pixels from 0 to 255 as they are, and Caffe's.
RARER_COLOUR: Normalisations = [
    ([0.4914, 0.4822, 0.4465], [0.247, 0.2435, 0.2616]),
    ([0] * 3, [0.003922] * 3),
    ([103.939, 116.779, 123.68], [1] * 3),
]
RARER_GREY: Normalisations = [([0], [0.003922])]
USUAL_SIDE, USUAL_CROP = 224, 0.875
# Two accuracies this close explain a model's answers equally well.
AS_GOOD = 0.02
# Keys that are only changed together with another.
PARTNERS = {"mean": "std", "size": "resize"}


@dataclass
class Chooser:
    """A chooser searches the changes to a classifier's keys, starting from none."""

    spec: ClassifierSpec
    declared: Declared
    variants: Variants
    data: Dataset
    hardware: Hardware

    def check(self, name: str) -> list[str]:
        """Stop if the model does clearly better with other keys. Return any lesser doubt."""
        if not (best := self._best(CLEARLY_BETTER)):
            return self._doubts({})
        guessed = self.spec.traits.is_program and not self.spec.mean and "mean" in best
        lacks = " has no `mean` and `std`, and" * guessed
        keys = "".join(f"\n    {key}: {_as_yaml(value)}" for key, value in best.items())
        raise UserError(
            f"Classifier '{name}'{lacks} does better with other settings: {self._measured(best)} "
            f"{self._about_class_order(best)}Write these keys under it, or those that it was "
            f"trained with:{keys}\n{IF_MEANT}"
        )

    def choose(self) -> tuple[Changes, list[str]]:
        """Return the keys to write into a new study, and sentences on what was measured."""
        best = self._best(BETTER)
        if best:
            changed = some((f"`{key}`" for key in best), len(best))
            found = f"The usual preprocessings were tried, which changed {changed}: "
            notes = [f"{found}{self._measured(best)} {self._about_class_order(best)}".strip()]
        elif self._others({}):
            count = min(SAMPLE, len(self._evidence))
            accuracy, images = self._evidence.accuracy({}, count), self._evidence.described(count)
            notes = [
                f"No usual preprocessing is proven better. It gets {accuracy:.0%} of {images}."
            ]
        else:
            notes = []
        return best, notes + self._doubts(best)

    def _doubts(self, own: Changes) -> list[str]:
        if not (found := self._evidence.better(own, self._others(own), BETTER_BY_IMAGES)):
            return []
        other, images = found[0], self._evidence.described(found[1])
        keys = [f"`{k}: {_as_yaml(value)}`" for k, value in other.items() if own.get(k) != value]
        return [
            f"With {' and '.join(keys)} its log-loss is lower on {images}, but they belong to too "
            "few units to prove it better. Check what it was trained with."
        ]

    def defaults(self) -> Changes:
        """Return what is taken for each key that neither the study nor the model's files settle."""
        taken = {key: values[0] for key, values in self._open_questions.items()}
        if len(keys := self.declared.weights_keys) > 1 and self.spec.weights_key is None:
            taken["weights_key"] = keys[0]
        if self.spec.exif is None and len(self._turned):
            taken["exif"] = "apply"
        return taken

    def _best(self, standard: Standard) -> Changes:
        """Take one better step after another. Once one is made, a lower standard will do."""
        best = self._answered({})
        tried = [{}, best]
        while (step := self._step(best, BETTER if best else standard)) and step not in tried:
            tried += [step, best := self._simplest(self._answered(step))]
        evidence = self._evidence
        # A model that is yet to be trained may have been made for other classes altogether.
        if best and self.spec.train and evidence.accuracy(best, SAMPLE) < (1 + evidence.chance) / 2:
            return {}
        return best

    def _step(self, own: Changes, standard: Standard) -> Changes | None:
        found = None
        if self.variants.conventions(own).view.exif == "apply" and not self.spec.train:
            found = self._turned.better(own, [own | {"exif": "ignore"}], standard)
        found = found or self._evidence.better(own, self._others(own), standard)
        return found[0] if found else None

    def _simplest(self, best: Changes) -> Changes:
        """Undo each change that only made up for a mistake which a later one has mended."""
        for key in [each for each in best if each not in self._open_questions]:
            follows = any(key == partner and first in best for first, partner in PARTNERS.items())
            if key in best and not follows:
                without = {k: v for k, v in best.items() if k not in (key, PARTNERS.get(key))}
                evidence = self._turned if key == "exif" else self._evidence
                if without and not evidence.better(without, [best], BETTER):
                    best = without
        return best

    @cached_property
    def _open_questions(self) -> dict[str, list]:
        """List the options for each key that has no usual value.

        The first has no benefit of the doubt.
        """
        questions: dict[str, list] = {}
        if len(self.variants.outputs) > 1:
            questions["output"] = list(self.variants.outputs)
        network = self.variants.network({})
        unsaid = self.spec.transform_input is None and self.declared.transform_input is None
        if network.is_users and network.has_transform_input and unsaid:
            questions["transform_input"] = [network.transform_input, not network.transform_input]
        return questions

    def _answered(self, own: Changes) -> Changes:
        def rank(changes: Changes) -> tuple[int, float]:
            logits, labels = self._evidence.logits(changes, SAMPLE), self._evidence.labels[:SAMPLE]
            return (-1, 0) if logits is None else merit(torch.tensor(logits), torch.tensor(labels))

        for key, (_, *values) in self._open_questions.items():
            usual = {k: v for k, v in own.items() if k != key}
            own = max([usual, *(usual | {key: value} for value in values)], key=rank)
        return own

    def _others(self, own: Changes) -> list[Changes]:
        """Return the variants to try next. Those that share their pictures come together."""
        conventions, network = self.variants.conventions(own), self.variants.network(own)
        others: list[Changes] = []
        if network.is_users:
            others += self._other_inputs(own)
        elif not self.spec.train:
            others += self._as_declared(own)
        if self.spec.weights_key is None:
            others += [own | {"weights_key": key} for key in self.declared.weights_keys[1:]]
        keys = {folded(each.key) for each in self.data.card.classes}
        named = self.declared.scores_by_name and keys == {
            *map(folded, self.declared.class_names or [])
        }
        if (network.is_users or self.spec.traits.has_weights) and not named:
            # Another order takes no pass through the network.
            orders = usual_orders(self.data.card, conventions.columns or [])
            others += [each | {"classes": order} for each in (own, *others) for order in orders]
            if order := reordered(self.data.card, conventions.columns or [], self._swaps(own)):
                others.append(own | {"classes": order})
        return [
            each
            for each in others
            if (self.variants.conventions(each), self.variants.network(each))
            != (conventions, network)
        ]

    def _other_inputs(self, own: Changes) -> list[Changes]:
        conventions, evidence = self.variants.conventions(own), self._evidence
        colour, side = len(conventions.mean) == 3, min(conventions.view.size)
        flipped = [own | {"channel_order": "rgb" if conventions.bgr else "bgr"}] * colour
        if self.spec.train:  # which adapts it to any normalisation and crop
            return flipped
        usual, rarer = (COLOUR, RARER_COLOUR) if colour else (GREY, RARER_GREY)
        # The rarer mistakes, and two at once, leave a model far from its accuracy.
        poor = evidence.accuracy(own, FIRST_LOOK) < (1 + evidence.chance) / 2
        others = flipped + [
            each | {"mean": mean, "std": std}
            for each in [own, *flipped * poor]
            for mean, std in usual + rarer * poor
        ]
        others += self._as_declared(own)
        others += [own | {"resize": each} for each in ("squash", side, int(side / USUAL_CROP))]
        others += [own | {"interpolation": each} for each in ("bilinear", "bicubic")]
        if poor and conventions.view.size != (USUAL_SIDE,) * 2:
            others.append(own | {"size": [USUAL_SIDE] * 2, "resize": "squash"})
        return others

    def _as_declared(self, own: Changes) -> list[Changes]:
        """Return the library's own values, one at a time, where the study has others."""
        declared, conventions = self.declared, self.variants.conventions(own)
        others = [own | {"channel_order": "bgr" if declared.bgr else "rgb"}]
        if declared.mean and len(declared.mean) == len(conventions.mean):
            others.append(own | {"mean": declared.mean, "std": declared.std})
        if declared.size:
            others.append(own | {"resize": declared.view(conventions.view.size).resize})
        return others

    def _swaps(self, changes: Changes, count: int = 2 * FIRST_LOOK) -> dict[int, int]:
        logits, labels = self._evidence.logits(changes, count), self._evidence.labels[:count]
        return {} if logits is None else swapped_classes(labels, logits.argmax(1))

    def _about_class_order(self, best: Changes) -> str:
        """Name swapped classes if they explain the answers as well as `best` does."""
        evidence, names = self._evidence, [each.name for each in self.data.card.classes]
        swaps, logits = self._swaps({}, SAMPLE), evidence.logits({}, SAMPLE)
        if logits is None or not swaps or max(swaps.values()) >= len(names):
            return ""
        explained = accuracy_if_reordered(evidence.labels[:SAMPLE], logits.argmax(1), swaps)
        if explained < evidence.accuracy(best, SAMPLE) - AS_GOOD:
            return ""
        either = "" if "classes" in best else "Other `classes` would explain that as well. "
        return f"{about_swaps(swaps, names)} {either}"

    def _measured(self, best: Changes) -> str:
        only_exif = best.keys() == {"exif"}
        evidence = self._turned if only_exif else self._evidence
        found = evidence.better({}, [best], BETTER)
        count = max(SAMPLE, found[1]) if found else SAMPLE
        before, after = evidence.scores({}, count), evidence.scores(best, count)
        if not after:
            return "but it then gives NaN for some images."
        old = f", not {before.right.mean():.1%}," if before else ""
        loss = f", not {before.loss.mean():.3f}" if before else ""
        images = evidence.described(count) + " and have an EXIF orientation" * only_exif
        return (
            f"it then gets {after.right.mean():.1%} right{old} of {images} "
            f"(log-loss {after.loss.mean():.3f}{loss})."
        )

    @cached_property
    def _evidence(self) -> Evidence:
        return self._evidence_from(*self._samples)

    @cached_property
    def _turned(self) -> Evidence:
        """Return the evidence from photos with an orientation tag.

        Only they can tell whether it should be applied.
        """

        def tagged(rows: pd.DataFrame) -> pd.DataFrame:
            turned = map(Images(rows).turned_by_exif, range(len(rows)))
            return rows[np.fromiter(turned, bool)]

        return self._evidence_from(*map(tagged, self._samples))

    @cached_property
    def _samples(self) -> list[pd.DataFrame]:
        """Return a sample of training and validation images, then one of test images.

        Training images come first: on those, the true preprocessing stands out most.
        """
        return [
            in_turns(pd.concat(map(self.data.rows, splits), ignore_index=True))[:MOST_IMAGES]
            for splits in (("train", "val"), ("test", "unseen"))
        ]

    def _evidence_from(self, others: pd.DataFrame, tested: pd.DataFrame) -> Evidence:
        """Take test images only if there are hardly any others, as choosing on them flatters."""
        if len(others) < FIRST_LOOK:
            others = in_turns(pd.concat([others, tested], ignore_index=True))[:MOST_IMAGES]
        logits = VariantLogits(self.variants, others, self.hardware)
        return Evidence(others, logits, self.data.table["label"].value_counts())


def _as_yaml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
