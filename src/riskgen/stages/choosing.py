"""What a model's files leave open, settled by accuracy. Each choice leaves a note for the user."""

from dataclasses import dataclass, replace

from riskgen.data.dataset import DatasetCard
from riskgen.errors import UserError, some
from riskgen.evaluation.readings import COST_OF_A_CHANGE, Evidence, Reading
from riskgen.evaluation.sanity import accuracy_if_reordered, swapped_classes
from riskgen.models.cards import Network
from riskgen.models.declared import Declared
from riskgen.models.networks import build
from riskgen.study.classifiers import ClassifierSpec


@dataclass
class Chooser:
    """`reading` and `network` are the best so far."""

    reading: Reading
    network: Network
    evidence: Evidence
    data: DatasetCard
    notes: list[str]

    def by_accuracy(self, spec: ClassifierSpec, declared: Declared, outputs: list[Reading]) -> None:
        """Only what the study does not say, and no library vouches for."""
        network = self.network
        if len(outputs) > 1:
            self._among_outputs(outputs)
        else:
            self._note_output(spec)
        if not spec.classes and (network.is_users or network.form == "hf"):
            self._class_order()
        if not network.is_users:
            return
        if len(declared.weights_keys) > 1 and spec.weights_key is None:
            self._among_weights(declared.weights_keys)
        unsaid = spec.transform_input is None and declared.transform_input is None
        if network.has_transform_input and unsaid:
            self._transform_input()
        if not spec.channel_order:
            self._channel_order()

    def by_default(self, spec: ClassifierSpec, declared: Declared) -> None:
        """For a model that has yet to learn these classes, so that accuracy says nothing."""
        self._note_output(spec)
        if len(keys := declared.weights_keys) > 1 and spec.weights_key is None:
            self.network.weights_key = keys[0]
            self.notes.append(
                f"The checkpoint holds several sets of weights ({some(map(repr, keys))}). "
                f"'{keys[0]}' is used; `weights_key` picks another."
            )

    def _note_output(self, spec: ClassifierSpec) -> None:
        if (output := self.reading.conventions.output) and spec.output is None:
            self.notes.append(
                f"The model has several outputs. '{output}' is used; `output` picks another."
            )

    def _among_outputs(self, readings: list[Reading]) -> None:
        self.reading = self.evidence.most_accurate(readings)
        scores = self._scores({repr(each.conventions.output): each for each in readings})
        self.notes.append(
            f"The model has several outputs that could be class scores ({scores}). "
            f"'{self.reading.conventions.output}' is used; `output` picks another."
        )

    def _among_weights(self, keys: tuple[str, ...]) -> None:
        """The first of `keys` is loaded already, and stays unless another is clearly better."""
        readings = {keys[0]: self.reading}
        for key in keys[1:]:
            try:
                readings[key] = self._rebuilt(weights_key=key)
            except UserError:  # some other network's, with the same names
                continue
        best = self.evidence.clearly_better(self.reading, list(readings.values())[1:])
        self.reading = best or self.reading
        key = next(key for key, each in readings.items() if each is self.reading)
        self.network.weights_key = key
        scores = self._scores({repr(key): each for key, each in readings.items()})
        self.notes.append(
            f"The checkpoint holds several sets of weights ({scores}). "
            f"'{key}' is used; `weights_key` picks another."
        )

    def _transform_input(self) -> None:
        readings = {"true": self.reading, "false": self._rebuilt(transform_input=False)}
        self.reading = self.evidence.most_accurate(list(readings.values()))
        switch = self.network.transform_input = self.reading is readings["true"]
        self.notes.append(
            f"The weights do not say whether it was built with transform_input "
            f"({self._scores(readings)}). `transform_input: {str(switch).lower()}` is used."
        )

    def _class_order(self) -> None:
        evidence, own = self.evidence, self.reading
        better = evidence.clearly_better(own, own.other_orders(self.data))
        if better and not swapped_classes(evidence.labels, evidence.answers(better)):
            order = some(better.changes["classes"], 12)
            self._adopt(better, f"The model's class order is taken to be {order}", "classes")

    def _channel_order(self) -> None:
        """Left to the accuracy check where a wrong class order would explain the answers too."""
        evidence, own = self.evidence, self.reading
        if not (better := evidence.clearly_better(own, own.other_channel_order(self.data))):
            return
        swaps = swapped_classes(evidence.labels, evidence.answers(own))
        reordered = accuracy_if_reordered(evidence, own, swaps)
        chance = 1 / len(set(evidence.labels))
        if evidence.accuracy(better) > max(reordered + COST_OF_A_CHANGE, (1 + chance) / 2):
            order = better.changes["channel_order"].upper()
            self._adopt(better, f"The model is given its colours as {order}", "channel_order")

    def _adopt(self, better: Reading, what: str, key: str) -> None:
        after, before = map(self.evidence.accuracy, (better, self.reading))
        self.notes.append(
            f"{what}: it then gets {after:.0%} right, not {before:.0%}, of {self.evidence}. "
            f"`{key}` sets this."
        )
        self.reading = replace(better, changes={})

    def _rebuilt(self, **changes: object) -> Reading:
        return replace(self.reading, network=build(self.network.model_copy(update=changes))[0])

    def _scores(self, readings: dict[str, Reading]) -> str:
        each = [f"{name} {self.evidence.accuracy(one):.0%}" for name, one in readings.items()]
        return f"right on {self.evidence}: {', '.join(each)}"
