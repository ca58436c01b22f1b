"""Runs a transformer's linear layers in 8-bit integers, where no gradients are needed."""

import logging
from functools import cache

import torch
from torch import Tensor, nn

log = logging.getLogger(__name__)

# Not 127: in bfloat16 a token's largest value, over its own step, could round up to 128.
TOKEN_LEVELS = 126
# Without VNNI, oneDNN adds each pair of products in 16 bits, which the full range would overflow.
FULL_RANGE, HALF_RANGE = 126, 63
# oneDNN takes the tokens unsigned.
ZERO = 128


class Int8Linear(nn.Module):
    """This linear layer computes in 8-bit integers.

    Each token has a scale of its own, so no image depends on the others in its batch, and the few
    huge tokens of a vision transformer do not flatten the rest.
    """

    def __init__(self, layer: nn.Linear, levels: int) -> None:
        super().__init__()
        self.levels = levels
        weight, step = _rounded(layer.weight.detach().float(), levels)
        packed, step = torch.ops.onednn.qlinear_prepack(weight, None), step.flatten()
        self._weight = {
            "qw": packed,
            "w_scale": step,
            "w_zero_point": torch.zeros_like(step).long(),
        }
        self._bias = layer.weight.new_zeros(1) if layer.bias is None else layer.bias.detach()

    def forward(self, tokens: Tensor) -> Tensor:
        rows, step = _rounded(tokens.flatten(0, -2), TOKEN_LEVELS)
        product = torch.ops.onednn.qlinear_pointwise.default(
            qx=rows.view(torch.uint8).add_(ZERO),
            x_scale=1.0,
            x_zero_point=ZERO,
            **self._weight,
            bias=None,
            output_scale=1.0,
            output_zero_point=0,
            output_dtype=torch.float32,
            post_op_name="none",
            post_op_args=[],
            post_op_algorithm="",
        ).to(tokens.dtype)
        product = torch.addcmul(self._bias, product, step, out=product)
        return product.unflatten(0, tokens.shape[:-1])


def _rounded(rows: Tensor, levels: int) -> tuple[Tensor, Tensor]:
    sizes = rows.abs()
    # The bits of a positive float sort as an integer's do, and torch compares those far quicker.
    bits = torch.int16 if rows.element_size() == 2 else torch.int32
    step = sizes.view(bits).amax(1, keepdim=True).view(rows.dtype).clamp_min(1e-6) / levels
    return torch.div(rows, step, out=sizes).round_().to(torch.int8), step


@cache
def weight_levels() -> int | None:
    """Return the widest range of weights that oneDNN multiplies without overflow, if it can at all.

    The CPU's flags do not tell: a build or ONEDNN_MAX_CPU_ISA may keep oneDNN from using them.
    """
    layer = torch.nn.utils.skip_init(nn.Linear, 256, 256, bias=False).requires_grad_(False)
    layer.weight.fill_(1)
    try:
        for levels in (FULL_RANGE, HALF_RANGE):
            if (Int8Linear(layer, levels)(torch.ones(1, 64, 256)) - 256).abs().max() < 0.01:
                return levels
    except (AttributeError, RuntimeError, TypeError) as error:  # its operators are private
        log.warning("This torch has no 8-bit products, so the judge runs in floats: %s", error)
    return None


def to_int8(network: nn.Module) -> None:
    """Convert the layers of the network's repeated blocks, which are nearly all of its work."""
    if not (levels := weight_levels()):
        return
    for blocks in [each for each in network.modules() if isinstance(each, nn.ModuleList)]:
        for name, layer in list(blocks.named_modules()):
            if type(layer) is nn.Linear:
                blocks.set_submodule(name, Int8Linear(layer, levels))
