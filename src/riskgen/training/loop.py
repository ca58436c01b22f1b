"""The training loop behind classifiers, judges, error predictors and compact backbones."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from riskgen.errors import UserError
from riskgen.runtime.files import atomic
from riskgen.runtime.seeds import derive_seed
from riskgen.runtime.tensors import sent
from riskgen.study.training import Training

log = logging.getLogger(__name__)

# Epochs 60, 120 and 160 of 200.
MILESTONES, MILESTONE_FACTOR = (0.3, 0.6, 0.8), 0.2
SGD_MOMENTUM = 0.9
# So that a tensor of zeros can still learn at a relative rate.
LEAST_SIZE = 0.01
# The least time between checkpoints. Writing one can take as long as a short epoch.
CHECKPOINT_SECONDS = 30


@torch.enable_grad()
def fit(
    model: nn.Module,
    loss_of: Callable[[Any], Tensor],
    groups: list[np.ndarray],
    recipe: Training,
    seed: int,
    *,
    read: Callable[[list[int]], Any] | None = None,
    epoch_size: int | None = None,
    checkpoint: Path | None = None,
    accuracy: Callable[[], float] | None = None,
) -> None:
    """Minimise `loss_of(example numbers)`, taking a batch from each group in every step.

    The numbers come as a tensor on the model's device. With `read`, `loss_of` gets what that
    returns for them instead. It may run a step ahead, in another thread, so it must draw no random
    numbers.

    `epoch_size` keeps the number of steps fixed when examples are added. With `checkpoint`, a
    killed run goes on from the last epoch that it saved, and ends as an undisturbed one would.
    """
    per_step = recipe.batch_size * len(groups)
    epoch_steps = math.ceil((epoch_size or sum(map(len, groups))) / per_step)
    total = recipe.steps or recipe.epochs * epoch_steps
    optimizer, device = _optimizer(model, recipe), next(model.parameters()).device
    saved_at = -math.inf
    state: dict[str, Any] = {"epoch": 0, "best": -1.0, "best_epoch": 0, "best_model": None}
    if checkpoint and checkpoint.exists():
        state = torch.load(checkpoint, map_location="cpu", weights_only=True)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        log.info("Resuming after epoch %d", state["epoch"])

    for epoch in range(state["epoch"], math.ceil(total / epoch_steps)):
        if recipe.patience and epoch - state["best_epoch"] > recipe.patience:
            break
        torch.manual_seed(derive_seed(seed, epoch))
        order = _draw_epoch(groups, epoch_steps, recipe.batch_size)[: total - epoch * epoch_steps]
        batches = _batches(order, read, device)
        _train_mode(model, recipe.freeze_batchnorm)
        losses = []
        for step, batch in enumerate(batches, epoch * epoch_steps):
            rate = recipe.lr * learning_rate_factor(recipe, step, total)
            for group in optimizer.param_groups:
                group["lr"] = rate * group.get("size", 1.0)
            optimizer.zero_grad()
            loss = loss_of(batch)
            loss.backward()
            if recipe.clip_norm:
                nn.utils.clip_grad_norm_(model.parameters(), recipe.clip_norm)
            optimizer.step()
            losses.append(loss.detach())
        model.eval()
        mean_loss = float(torch.stack(losses).mean())
        if not math.isfinite(mean_loss):
            raise UserError(f"Training diverged in epoch {epoch + 1}. Lower `train.lr`.")
        log.info("Epoch %d: loss %.4f", epoch + 1, mean_loss)
        if recipe.patience and accuracy and (reached := accuracy()) > state["best"]:
            weights = {name: value.clone() for name, value in model.state_dict().items()}
            state |= {"best": reached, "best_epoch": epoch, "best_model": weights}
        if checkpoint and time.monotonic() - saved_at >= CHECKPOINT_SECONDS:
            now = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            with atomic(checkpoint) as draft:
                torch.save(state | now | {"epoch": epoch + 1}, draft)
            saved_at = time.monotonic()

    if state["best_model"]:
        model.load_state_dict(state["best_model"])
    for weight in model.eval().parameters():
        weight.requires_grad_(False)


def learning_rate_factor(recipe: Training, step: int, total: int) -> float:
    warmup = min(1.0, (step + 1) / max(1.0, recipe.warmup * total))
    if recipe.schedule == "cosine":
        return warmup * (1 + math.cos(math.pi * step / total)) / 2
    if recipe.schedule == "milestones":
        return warmup * MILESTONE_FACTOR ** sum(step >= round(at * total) for at in MILESTONES)
    return warmup


def _optimizer(model: nn.Module, recipe: Training) -> torch.optim.Optimizer:
    weights: list[Any] = [weight.requires_grad_() for weight in model.parameters()]
    if recipe.relative_lr:
        sizes = (float(each.detach().float().square().mean().sqrt()) for each in weights)
        pairs = zip(weights, sizes, strict=True)
        weights = [{"params": [each], "size": max(size, LEAST_SIZE)} for each, size in pairs]
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(weights, recipe.lr, SGD_MOMENTUM, weight_decay=recipe.weight_decay)
    fused = not any(weight.is_complex() for weight in model.parameters())
    adam = torch.optim.AdamW if recipe.optimizer == "adamw" else torch.optim.Adam
    return adam(weights, recipe.lr, weight_decay=recipe.weight_decay, fused=fused)


def _draw_epoch(groups: list[np.ndarray], steps: int, batch_size: int) -> np.ndarray:
    """Draw example numbers, a row per step. Each group is reshuffled whenever it runs out."""
    columns = []
    for group in groups:
        size = min(batch_size, len(group))
        rounds = math.ceil(steps * size / len(group))
        order = torch.cat([torch.randperm(len(group)) for _ in range(rounds)])
        columns.append(group[order[: steps * size].numpy()].reshape(steps, size))
    return np.hstack(columns)


def _batches(
    order: np.ndarray, read: Callable[[list[int]], Any] | None, device: torch.device
) -> Iterator[Any]:
    if read is None:
        return iter(sent(torch.from_numpy(order), device))
    # A CPU has no idle time to read in.
    return map(read, order.tolist()) if device.type == "cpu" else read_ahead(read, order.tolist())


def read_ahead(read: Callable[[list[int]], Any], batches: list[list[int]]) -> Iterator[Any]:
    """Act like `map`, but read the next batch while the caller works on this one."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(read, batches[0])
        for batch in batches[1:]:
            ready, coming = coming, reader.submit(read, batch)
            yield ready.result()
        yield coming.result()


def _train_mode(model: nn.Module, freeze_batchnorm: bool) -> None:
    model.train()
    for module in model.modules():
        # By name, since a TorchScript module keeps only that of its class.
        kind = getattr(module, "original_name", type(module).__name__)
        if freeze_batchnorm and "BatchNorm" in kind:
            module.eval()
