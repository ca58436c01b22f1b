"""AutoAttack (Croce and Hein 2020) and Square (Andriushchenko et al. 2020), from pyautoattack.

The library draws from one generator per batch, so these two depend on how images are batched.
"""

import itertools
from collections.abc import Callable

import torch
from pyautoattack import AutoAttack as Ensemble
from pyautoattack.square import SquareAttack
from torch import Tensor

from riskgen.methods.gradients import project, wrong_log_odds
from riskgen.methods.interface import Batch, Models
from riskgen.methods.purifier import purified
from riskgen.runtime.noise import Noise
from riskgen.runtime.seeds import derive_seed
from riskgen.study.attacks import AutoAttack, Square

TARGET_CLASSES = 9
# The DLR loss reads the third largest logit, and its targeted form the fourth.
DLR_CLASSES = 4


def square(batch: Batch, models: Models, settings: Square) -> Tensor:
    attack = SquareAttack(
        _defended(batch, models, "identity"),
        n_queries=settings.queries,
        eps=settings.eps,
        seed=_seed(batch),
        resc_schedule=False,
        device=batch.inputs.device,
    )
    attack.init_hyperparam(batch.inputs)
    with torch.random.fork_rng():
        torch.manual_seed(_seed(batch))
        # Not `perturb`, which hands back the source in place of a failed attempt.
        _, found = attack.attack_single_run(batch.inputs.contiguous(), batch.labels)
    return project(found, batch.inputs, settings.eps)


def autoattack(batch: Batch, models: Models, settings: AutoAttack) -> Tensor:
    """Run the `standard` ensemble, or behind a purifier, the two attacks of the `rand` one."""
    images, logits = batch.inputs.contiguous(), _defended(batch, models, settings.gradient)
    ensemble = Ensemble(logits, eps=settings.eps, seed=_seed(batch), device=images.device)
    classes = models.classifier(images[:1]).shape[1]
    ensemble.square.n_queries = settings.queries
    for attack in (ensemble.apgd, ensemble.apgd_targeted, ensemble.fab):
        attack.n_iter = settings.steps
        attack.n_target_classes = min(TARGET_CLASSES, classes - 1)
    if classes < DLR_CLASSES:
        ensemble.attacks_to_run.remove("apgd-t")
    with torch.random.fork_rng():
        torch.manual_seed(_seed(batch))
        if not models.purifier:
            with torch.enable_grad():
                found, _ = ensemble.run_standard_evaluation(
                    images, batch.labels, batch_size=len(batch)
                )
            return project(found.detach(), images, settings.eps)

        # The ensemble would trust single draws of the purifier: one unlucky draw skips an image
        # and one lucky draw discards its attack, and either way the source would be saved.
        apgd, tries, strengths = ensemble.apgd, [], []
        apgd.eot_iter = settings.copies
        apgd.init_hyperparam(images)
        for apgd.loss in ("ce", "dlr") if classes >= DLR_CLASSES else ("ce",):
            tries.append(apgd.attack_single_run(images, batch.labels)[0].detach())
            draws = [logits(tries[-1]) for _ in range(settings.copies)]
            strengths.append(wrong_log_odds(torch.stack(draws).mean(0), batch.labels))
    strongest = torch.stack(tries)[torch.stack(strengths).argmax(0), batch.rows]
    return project(strongest, images, settings.eps)


def _seed(batch: Batch) -> int:
    return derive_seed(batch.noise.seeds) % 2**32


def _defended(batch: Batch, models: Models, gradient: str) -> Callable[[Tensor], Tensor]:
    calls = itertools.count(_seed(batch))

    def logits(images: Tensor) -> Tensor:
        if models.purifier:
            noise = Noise.of(next(calls), range(len(images)), images.device)
            exact = gradient == "full"
            images = (
                models.purifier(images, noise)
                if exact
                else purified(models.purifier, images, noise)
            )
        return models.classifier(images).contiguous()

    return logits
