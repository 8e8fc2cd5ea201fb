"""A mode in which every read of a tensor's value by the host fails."""

from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

_MASK_INDEXING = ("index", "index_put", "index_put_", "_index_put_impl_")
# These convert a CPU tensor without reaching the dispatcher.
_CONVERSIONS = ("numpy", "tolist", "cpu", "__array__")


class HostReadError(AssertionError):
    pass


class _ForbidDataDependence(TorchDispatchMode):
    def __init__(self, is_host_tensor):
        super().__init__()
        self.is_host_tensor = is_host_tensor

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
        is_read = bool(tags & set(operation.tags))
        if operation.overloadpacket.__name__ in _MASK_INDEXING:
            is_read = any(index is not None and index.dtype == torch.bool for index in args[1])
        if is_read and not self.is_host_tensor(args[0]):
            raise HostReadError(str(operation))
        return operation(*args, **(kwargs or {}))


class _ForbidConversions(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        if getattr(function, "__name__", "") in _CONVERSIONS:
            raise HostReadError(function.__name__)
        return function(*args, **(kwargs or {}))


@contextmanager
def forbid_host_reads(is_host_tensor=lambda _: False, device="cpu"):
    """On CUDA, whatever else makes the host wait for the device fails too."""
    set_sync_mode = torch.cuda.set_sync_debug_mode if device == "cuda" else lambda _: None
    set_sync_mode("error")
    try:
        with _ForbidDataDependence(is_host_tensor), _ForbidConversions():
            yield
    finally:
        set_sync_mode("default")
