"""Runs code on torch's fake CUDA tensors, which refuse to mix with the CPU's as real ones do.

They have no values, so what is read back from them is made up here. Autograd's engine needs a
driver, so gradients are made up too: only the forward passes and what follows them are tried.
"""

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

Tensor = torch.Tensor
READS = (Tensor.item, Tensor.tolist, Tensor.__bool__, Tensor.__float__, Tensor.__int__, Tensor.cpu)


def _is_cuda(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


def _made_up(fake):
    """Every test of `all` passes and none of `any` does, so that no image counts as broken."""
    is_set = fake.is_floating_point() or getattr(fake, "is_all", False)
    return torch.full(fake.shape, is_set, dtype=fake.dtype)


def _every_row(index):
    if torch.is_tensor(index) and index.dtype == torch.bool and index.ndim == 1:
        return torch.arange(len(index))
    return index


def replace_tensors(network, change, recurse=True):
    """Stands in for `Module._apply`, which swaps weights in place as fake ones do not allow."""
    for layer in network.modules():
        for name, weight in list(layer.named_parameters(recurse=False)):
            changed = change(weight.detach())
            setattr(layer, name, torch.nn.Parameter(changed, weight.requires_grad))
        for name, buffer in list(layer.named_buffers(recurse=False)):
            setattr(layer, name, change(buffer))
    return network


class FakeCuda(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.fakes, self.calls, self.trained = FakeTensorMode(allow_non_fake_inputs=True), 0, []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        leaves = tree_leaves((args, kwargs))
        if function is Tensor.pin_memory:
            return args[0]
        if not any(isinstance(each, FakeTensor) or _is_cuda(each) for each in leaves):
            return function(*args, **kwargs)
        self.calls += 1
        if function in READS:
            return function(_made_up(args[0]))
        if function in (Tensor.numpy, Tensor.__array__):
            raise TypeError("A CUDA tensor cannot become an array.")
        if function in (Tensor.__getitem__, Tensor.__setitem__):
            args = (args[0], tree_map(_every_row, args[1]), *args[2:])
        with self.fakes:
            if function is torch.autograd.grad:
                return tuple(map(torch.ones_like, tree_leaves(args[1])))
            if function is Tensor.backward:
                for weight in self.trained:
                    weight.grad = torch.ones_like(weight)
                return None
            if function in (Tensor.nonzero, torch.nonzero):
                return args[0].new_zeros(len(args[0]), 1, dtype=torch.long)
            result = function(*args, **kwargs)
        if function in (Tensor.all, torch.all):
            result.is_all = True
        return result
