"""A stand-in for a CUDA card, on which ``pytest -m gpu --simulate-gpu`` runs the GPU tests.

Its tensors are ordinary tensors on torch's spare backend, PrivateUse1. They live in CPU memory,
and each operation runs torch's CPU kernel. Like CUDA, the device has its own random numbers, and
it refuses NumPy, CPU generators, and CPU tensors other than scalars and indices.

torch keeps a backend for the life of the process, so the other tests run without it.
"""

import weakref
from contextlib import contextmanager, nullcontext
from functools import cache, partial

import torch
from torch import Tensor
from torch.utils import backend_registration

NAME = "simulated"
aten = torch.ops.aten
_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
# These have one kernel for all devices, which fails on a device that it does not know.
_SHARED_KERNELS = {"copy_", "convolution", "convolution_backward"}
_INDEXING = {"index", "_index_put_impl_"}
_TAKING_CPU_SCALARS = {"fill_", "masked_fill_", "index_fill_", "_index_put_impl_"}
_REFUSING_CPU_SCALARS = ("clamp", "lerp", "addcmul", "addcdiv")
_FOR_FLOATS_ONLY = {"mm", "bmm", "mv", "dot", "addmm", "addmv"}
_READING_VALUES = ("_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount")
_READING_VALUES += ("unique", "_unique", "repeat_interleave")


class Backend:
    """What ``torch.cuda`` is for CUDA."""

    generator = torch.Generator()
    free_bytes = 1 << 40
    may_wait = True
    # Without this, checkpointed layers would not replay the device's random numbers.
    _initialized = True

    def device(self, index):
        return nullcontext()

    def is_available(self):
        return True

    def is_initialized(self):
        return True

    def _is_in_bad_fork(self):
        return False

    def device_count(self):
        return 1

    def current_device(self):
        return 0

    def mem_get_info(self, device=None):
        return self.free_bytes, self.free_bytes

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]

    def manual_seed_all(self, seed):
        self.generator.manual_seed(seed + 1)

    def get_rng_state(self, device=None):
        return self.generator.get_state()

    def set_rng_state(self, state, device=None):
        self.generator.set_state(state)


@cache
def install():
    """Register the device with torch. The result must be kept, and the cache keeps it."""
    backend_registration._setup_privateuseone_for_python_backend(NAME, Backend())
    # A backward pass in the device's own thread would need streams.
    torch.autograd.set_multithreading_enabled(False)
    library = torch.library.Library("aten", "IMPL")
    names = _operations("CPU") & (_operations("CUDA") or _operations("CPU"))
    for name in names | _SHARED_KERNELS:
        library.impl(name, partial(_run, name), "PrivateUse1")
    # As on CUDA, moving a module keeps its parameter objects.
    for key in ("PrivateUse1", "AutogradPrivateUse1"):
        library.impl("_has_compatible_shallow_copy_type", lambda *_: True, key)
    # The device has no allocator of its own, so storages are copied and loaded on the CPU.
    clone = torch.UntypedStorage.clone
    torch.UntypedStorage.clone = lambda storage: (
        _on_device(clone(_on_host(storage))) if storage.device.type == NAME else clone(storage)
    )
    torch.serialization.register_package(
        0, lambda _: None, lambda host, place: _on_device(host) if NAME in place else None
    )
    return library


@contextmanager
def never_waiting(device):
    """Raise an error where the host would wait for the device, as it does to read a value."""
    if device == NAME:
        Backend.may_wait = False
    else:
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        Backend.may_wait = True
        if device != NAME:
            torch.cuda.set_sync_debug_mode("default")


def _operations(key):
    names = torch._C._dispatch_get_registrations_for_dispatch_key(key)
    return {name.removeprefix("aten::") for name in names if name.startswith("aten::")}


def _run(name, *args, **kwargs):
    """Run an operation's CPU kernel on CPU tensors that share the arguments' memory."""
    name, _, overload = name.partition(".")
    # Autograd's shorthand for zeros has no memory to share.
    name = "zeros" if name == "_efficientzerotensor" else name
    operation = getattr(getattr(aten, name), overload or "default")
    if operation.is_view:
        # A view reads no memory, so its CPU kernel suits any device.
        return operation.redispatch(_CPU, *args, **kwargs)
    _refuse_as_cuda_does(name, operation, args, kwargs)
    if not Backend.may_wait and _waits(name, args):
        raise RuntimeError(f"{name} makes the host wait for the device.")
    originals = {}

    def to_host(value):
        if isinstance(value, torch.device):
            return torch.device("cpu")
        if isinstance(value, torch.UntypedStorage):
            return _on_host(value)
        if not isinstance(value, Tensor):
            return value
        twin = value
        if not value.is_cpu:
            twin = _set(torch.empty(0, dtype=value.dtype), _on_host(value.untyped_storage()), value)
        originals[id(twin)] = value
        return twin

    def to_device(value):
        if not isinstance(value, Tensor):
            return value
        result = originals.get(id(value))
        if result is None:
            result = torch._C._acc.create_empty_tensor((0,), value.dtype)
        elif result.is_cpu:
            return result
        return _set(result, _on_device(value.untyped_storage()), value)

    args, kwargs = _each(to_host, args), {key: _each(to_host, x) for key, x in kwargs.items()}
    draws = torch.Tag.nondeterministic_seeded in operation.tags
    if torch.Tag.pointwise in operation.tags and not all(map(torch.is_tensor, args)):
        # A number that torch had wrapped in a tensor arrives bare, and fits another overload.
        operation = operation.overloadpacket
    if not draws:
        return _each(to_device, operation(*args, **kwargs))
    with torch.random.fork_rng([]):
        torch.set_rng_state(Backend.generator.get_state())
        result = operation(*args, **kwargs)
        Backend.generator.set_state(torch.get_rng_state())
    return _each(to_device, result)


def _each(function, value):
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(_each(function, x) for x in value)
    return function(value)


def _on_device(host):
    """Return the device's storage that stands for this CPU storage."""
    storage = host.on_device() if hasattr(host, "on_device") else None
    if storage is None or storage.nbytes() != host.nbytes():
        pointer, device = host.data_ptr(), torch.device(NAME, 0)
        storage = torch._C._construct_storage_from_data_pointer(pointer, device, host.nbytes())
        storage.host, host.on_device = host, weakref.ref(storage)
    return storage


def _on_host(storage):
    if hasattr(storage, "host"):
        return storage.host
    # torch made this storage itself, around memory that another one owns.
    pointer, cpu = storage.data_ptr(), torch.device("cpu")
    return torch._C._construct_storage_from_data_pointer(pointer, cpu, storage.nbytes())


def _set(tensor, storage, like):
    layout = like.storage_offset(), like.shape, like.stride()
    return aten.set_.source_Storage_storage_offset.redispatch(_CPU, tensor, storage, *layout)


def _refuse_as_cuda_does(name, operation, args, kwargs):
    values = []
    _each(values.append, (*args, *kwargs.values()))
    if any(isinstance(value, torch.Generator) for value in values):
        raise RuntimeError(f"Expected a '{NAME}' device type for generator but found 'cpu'")
    if name in _FOR_FLOATS_ONLY and not args[0].is_floating_point():
        raise RuntimeError(f"{name} is not implemented for {args[0].dtype}")
    if name == "copy_":
        return
    if name in _INDEXING:
        values = [args[0], *args[2:]]
    on_cpu = [value for value in values if isinstance(value, Tensor) and value.is_cpu]
    pointwise = torch.Tag.pointwise in operation.tags and not name.startswith(_REFUSING_CPU_SCALARS)
    if pointwise or name in _TAKING_CPU_SCALARS:
        written = args[0] if name.endswith("_") else kwargs.get("out")
        on_cpu = [value for value in on_cpu if value.ndim or value is written]
    if on_cpu:
        raise RuntimeError(f"Expected all tensors to be on the same device in {name}")


def _waits(name, args):
    if name == "copy_":
        non_blocking = len(args) > 2 and args[2]
        return args[0].is_cpu != args[1].is_cpu and not non_blocking
    if name in _INDEXING:
        indices = [index for index in args[1] if index is not None]
        return any(index.is_cpu or index.dtype == torch.bool for index in indices)
    return name.startswith(_READING_VALUES)
