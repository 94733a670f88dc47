"""Pretend accelerators on a CPU: real numbers, with a GPU's rules about where tensors may be.

`install()` patches torch for good, so it belongs in a process of its own. The devices are "gpu:0",
"gpu:1" and so on. Like Apple's, they have no float64. A backward pass cannot cross between them.
"""

import accelerate
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

aten, cpu_tensor = torch.ops.aten, torch.tensor
INDEXING = {
    aten.index.Tensor,
    aten.index_put.default,
    aten.index_put_.default,
    aten._index_put_impl_.default,
}
CROSSING = {aten.copy_.default, aten._has_compatible_shallow_copy_type.default}


class DeviceTensor(torch.Tensor):
    """It reports a pretend device, and keeps its numbers in `real_tensor`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, real, device):
        if real.dtype == torch.float64:
            raise TypeError("This device has no float64.")
        layout = dict(strides=real.stride(), storage_offset=real.storage_offset())
        self = cls._make_wrapper_subclass(
            cls, real.shape, dtype=real.dtype, device=device, **layout
        )
        self.real_tensor = real
        return self

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return _dispatch(operator, args, kwargs or {})

    # torch would build lists and numbers on the device directly, with no call that we can catch.
    def __getitem__(self, index):
        return super().__getitem__(_without_lists(index))

    def __setitem__(self, index, value):
        value = (
            value
            if torch.is_tensor(value)
            else _tensor(value, dtype=self.dtype, device=self.device)
        )
        super().__setitem__(_without_lists(index), value)

    def new_tensor(self, data, **options):
        return _tensor(data, **{"dtype": self.dtype, "device": self.device} | options)

    def data_ptr(self):
        return self.real_tensor.data_ptr()

    def tolist(self):
        return self.real_tensor.tolist()

    def __deepcopy__(self, memo):
        return self.detach().clone()

    def __repr__(self):
        return f"{self.real_tensor} on {self.device}"


def _without_lists(index):
    if isinstance(index, tuple):
        return tuple(map(_without_lists, index))
    if isinstance(index, list | range):
        return cpu_tensor(index, dtype=None if len(index) else torch.long)
    return index


def _tensor(data, *, device=None, **options):
    return cpu_tensor(data, **options).to(device or "cpu")


def _dispatch(operator, args, kwargs):
    tensors = [x for x in tree_leaves((args, kwargs)) if torch.is_tensor(x)]
    placed = [x for x in tensors if isinstance(x, DeviceTensor)]
    target = kwargs.get("device")
    if not placed and (target is None or target.type != "gpu"):
        return operator(*args, **kwargs)

    # As on a GPU, scalars and indices may stay on the CPU.
    indices = set(map(id, args[1])) if operator in INDEXING else set()
    devices = {x.device for x in tensors if not x.is_cpu or (x.ndim and id(x) not in indices)}
    if len(devices) > 1 and operator not in CROSSING:
        raise RuntimeError(f"{operator} got tensors on {sorted(map(str, devices))}.")

    device = target or placed[0].device
    if target is not None:
        kwargs = kwargs | {"device": torch.device("cpu")}
    real_args, real_kwargs = tree_map(lambda x: getattr(x, "real_tensor", x), (args, kwargs))
    output = operator(*real_args, **real_kwargs)
    if operator._schema.is_mutable and output is real_args[0]:
        return args[0]
    if device.type != "gpu":
        return output
    device = torch.device("gpu", device.index or 0)
    return tree_map(lambda x: DeviceTensor(x, device) if torch.is_tensor(x) else x, output)


class Devices(TorchDispatchMode):
    """Inside it, new tensors can be made on a pretend device."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return _dispatch(operator, args, kwargs or {})


def install():
    _setup_privateuseone_for_python_backend("gpu")
    torch.gpu.get_amp_supported_dtype = lambda: [torch.float16, torch.bfloat16]
    torch.accelerator.empty_cache = lambda: None
    torch.autograd.set_multithreading_enabled(False)
    torch.tensor = _tensor


def spread(model, device_map):
    """Put each named part of a Hugging Face model on its device, as `from_pretrained` would."""
    moved = {}
    for name, device in device_map.items():
        for module in model.get_submodule(name).modules():
            for key, weight in module.named_parameters(recurse=False):
                moved.setdefault(weight, torch.nn.Parameter(weight.detach().to(device)))
                setattr(module, key, moved[weight])
            for key, buffer in module.named_buffers(recurse=False):
                setattr(module, key, buffer.to(device))
    if len(device_map) > 1:
        accelerate.dispatch_model(model, device_map, skip_keys=model._skip_keys_device_placement)
    return model
