"""Opens the user's images and model, and writes down what it finds, or what is to be fixed."""

import itertools
import re
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from riskgen.checkup.rehearsal import Rehearsal
from riskgen.data.dataset import Dataset
from riskgen.data.splits import MIN_PER_CLASS_TO_DIVIDE
from riskgen.errors import UserError, some
from riskgen.models.cards import ClassifierCard
from riskgen.models.class_order import OtherClasses
from riskgen.runtime.gpus import visible_gpus
from riskgen.runtime.secrets import without_secrets
from riskgen.runtime.terminal import harmless
from riskgen.runtime.user_code import place_in_user_code
from riskgen.scaffold.draft import Draft, Entry
from riskgen.scaffold.teaching import teaching_offer
from riskgen.steps import jobs
from riskgen.steps.attack.sources import attacked_size
from riskgen.steps.context import Limits
from riskgen.study.attacks import PHOTO_SIDE
from riskgen.study.classifiers import ClassifierSpec
from riskgen.study.config import RESULTS
from riskgen.study.load import load_study, read_study_file, validated
from riskgen.workflow.downloads import download_sizes

USUAL_SIZE = 224
# Of each split. A preprocessing that would stop a run then mostly shows here already.
A_SAMPLE = Limits(images=300)
UNTRAINABLE = "a model in this form cannot be trained"
NEW_HEAD = {"train": "finetune"}
TO_FILL_IN = {"size": USUAL_SIZE, "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


def write_study(dataset: dict[str, Any], classifier: dict[str, Any], file: Path) -> None:
    """Write the study file, even if that ends in an error, which then says what to correct."""
    if file.exists():
        raise UserError(f"{file} exists. Name another file with --output.")
    draft = Draft(
        _unused_name(dataset["path"], file.parent),
        Entry(dataset, {"unlabelled": "inbox"}),
        Entry(classifier, {"weights": "model.safetensors"} | TO_FILL_IN),
        gpu=bool(visible_gpus()),
    )
    with tempfile.TemporaryDirectory(prefix="riskgen-") as folder:
        data = _look_at_data(draft, Path(folder))
        _look_at_model(draft, data, Path(folder))
    if data and not draft.why_not_retrained:
        draft.teaching = teaching_offer(data.card, draft.gpu)
    draft.write(file)
    entries = (draft.dataset, draft.classifier)
    for note in (note for each in entries for note in each.notes):
        print(harmless(note))
    if problems := [each.problem for each in entries if each.problem]:
        next_step = f"Wrote {file} all the same. Correct it at TO FIX, then: riskgen check {file}"
        raise UserError("\n".join([*problems, next_step]))
    if draft.why_not_retrained:
        print(f"The study does not retrain, as {draft.why_not_retrained}.")
    if draft.teaching.note:
        print(draft.teaching.note)
    print(f"Wrote {file}. Correct it there if you trained otherwise. Next: riskgen check {file}")


def _look_at_data(draft: Draft, folder: Path) -> Dataset | None:
    entry = draft.dataset
    try:
        rehearsal = _rehearsal(draft, folder, classifiers={})
        data = Dataset.load(_made(rehearsal, rehearsal.assets.dataset("images")))
    except (UserError, OSError) as error:
        entry.problem = str(error)
        return None
    card, table = data.card, data.table
    names = [card.classes[label].name for label in card.labels]
    found = f"Found {card.listed} images in {len(names)} classes: {some(names)}."
    if domains := sorted(set(table["domain"]) - {""}):
        found += f" Domains: {some(domains)}."
    if card.unlabelled:
        found += f" There are {card.unlabelled} more without labels."
    entry.notes.append(" ".join(found.split()))
    if card.grouping or Path(entry.keys["path"]).is_file():
        entry.offers["group_column"] = card.grouping or "patient_id"
    entry.offers |= {"categories": names[:1], "prompts": {names[0]: f"a photo of a {names[0]}"}}
    draft.images = min(draft.images, card.listed)
    if table.groupby("label").size().median() < MIN_PER_CLASS_TO_DIVIDE:
        draft.why_not_retrained = f"most classes have under {MIN_PER_CLASS_TO_DIVIDE} images"
    return data


def _look_at_model(draft: Draft, data: Dataset | None, folder: Path) -> None:
    entry = draft.classifier
    try:
        spec = validated(ClassifierSpec, entry.keys, "classifiers.mine")
        if not spec.can_be_trained:
            draft.why_not_retrained = UNTRAINABLE
        if data is None:
            entry.notes.append("The model was not opened, as that takes the images.")
            return
        if spec.traits.runs_source and not spec.size and not data.card.size:
            entry.keys["size"] = USUAL_SIZE
        card = _card_for_these_classes(draft, spec, folder)
    except (UserError, OSError) as error:
        entry.problem = str(error)
    except Exception as error:  # a model is the user's own code
        entry.problem = f"The model failed{place_in_user_code(error)}: {error!r}"
    else:
        _describe(entry, card, guessed=spec.traits.is_program)
        draft.photographs = min(attacked_size(data.card, card.conventions.view)) >= PHOTO_SIDE
        if not card.trained_here and len(card.class_names) > len(data.card.labels):
            draft.why_not_retrained = "the model would forget the classes that the data lacks"
        if not card.can_be_trained:
            draft.why_not_retrained = UNTRAINABLE


def _card_for_these_classes(draft: Draft, spec: ClassifierSpec, folder: Path) -> ClassifierCard:
    entry = draft.classifier

    def opened() -> ClassifierCard:
        rehearsal = _rehearsal(draft, folder, classifiers={"mine": entry.keys})
        return ClassifierCard.read(_made(rehearsal, rehearsal.assets.classifier("mine")))

    try:
        return opened()
    except OtherClasses as error:
        entry.offers["classes"] = ["first", "second"]
        if not spec.traits.takes_new_head:
            raise
        entry.offers |= NEW_HEAD
        if not _agrees(f"{error}\nFit a new last layer for your classes when the study runs?"):
            offer = "To fit a new last layer, remove the # before `train`, or give init --new-head."
            raise UserError(f"{error}\n{offer}") from None
    entry.keys |= NEW_HEAD
    return opened()


def _agrees(question: str) -> bool:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        return False
    with suppress(EOFError):
        return input(f"{harmless(question)} [Y/n] ").strip().lower() in ("", "y", "yes")
    return False


def _describe(entry: Entry, card: ClassifierCard, guessed: bool) -> None:
    conventions, view = card.conventions, card.conventions.view
    origin = "guessed, as the model declares none" if guessed else "as the model declares it"
    if card.choices.keys() & {"mean", "resize", "interpolation", "channel_order"}:
        origin = "the best of those that were tried"
    entry.notes += [
        f"Preprocessing, {origin}: {conventions.described}.",
        *card.notes,
        "It must be what your model was trained with.",
    ]
    entry.keys |= {"size": view.size, "resize": view.resize, "interpolation": view.interpolation}
    entry.keys |= {"mean": conventions.mean, "std": conventions.std} | card.choices
    entry.offers["classes"] = card.class_names[:2]


def _rehearsal(draft: Draft, folder: Path, classifiers: dict[str, Any]) -> Rehearsal:
    """Plan the draft's jobs in a folder of their own, for the CPU, as they take few images."""
    study = {
        "study": draft.name,
        "device": "cpu",
        "datasets": {"images": draft.dataset.keys | {"judge": "none"}},
        "classifiers": classifiers,
    }
    return Rehearsal(load_study(study), Path(tempfile.mkdtemp(dir=folder)))


def _made(rehearsal: Rehearsal, target: Path) -> Path:
    graph = rehearsal.graph
    graph.check([target])
    if sizes := download_sizes(graph, [target]):
        print(harmless(sizes), flush=True)
    for output in graph.needed([target]):
        job = graph.nodes[output].job.cut_short(steps=1)
        if isinstance(job, jobs.Prepare):
            job.chooses = True
        rehearsal.run(output, job, limits=A_SAMPLE)
    return target


def _unused_name(data: str, folder: Path) -> str:
    """Return a name that no other study has, since two would share a results folder."""
    taken = {each.name.casefold() for each in RESULTS.glob("*")}
    for file in {*folder.glob("*.y*ml"), *Path().glob("*.y*ml")}:
        with suppress(UserError):
            taken.add(str(read_study_file(file).get("study")).casefold())
    stem = Path(without_secrets(data) if "://" in data else data).resolve().stem
    name = re.sub(r"[^\w.+-]+", "-", stem).strip("-.+")[:60] or "study"
    numbered = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(each for each in numbered if each.casefold() not in taken)
