"""`torch.cuda`, and the other parts of torch that ask about the device. All work is done as it is queued."""

import sys
import time
from contextlib import nullcontext
from functools import wraps
from types import SimpleNamespace

import torch
import torch.distributed as dist
import torchvision  # noqa: F401  it looks for a driver as it is imported, if torch reports a device

from tests.simulated import graphs
from tests.simulated.ledger import activity
from tests.simulated.memory import CUDA, on_device

NAME = "Simulated GPU"
_BYTES = 16 << 30


class Event:
    def __init__(self, enable_timing=False, blocking=False):
        self._timed, self._at = enable_timing, None

    def record(self, stream=None):
        self._at = time.perf_counter()

    def wait(self, stream=None):
        pass

    def query(self):
        return True

    def synchronize(self):
        activity.wait("Event.synchronize")

    def elapsed_time(self, end):
        if not (self._timed and end._timed) or None in (self._at, end._at):
            raise ValueError("Both events must be created with enable_timing=True, and recorded")
        return 1000 * (end._at - self._at)


class Stream(nullcontext):
    device, cuda_stream = CUDA, 0

    def __init__(self, device=None, priority=0):
        super().__init__(self)

    def wait_stream(self, stream):
        pass

    def wait_event(self, event):
        pass

    def record_event(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    def synchronize(self):
        activity.wait("Stream.synchronize")


class _Selection(nullcontext):
    """Of a device or a stream, of which there is only one."""


def _cuda_functions(capability):
    major, minor = capability
    properties = SimpleNamespace(name=NAME, major=major, minor=minor, total_memory=_BYTES)
    return {
        "is_available": lambda: True,
        "init": lambda: None,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "set_device": lambda device: None,
        "get_device_name": lambda device=None: NAME,
        "get_device_capability": lambda device=None: capability,
        "get_device_properties": lambda device=None: properties,
        "get_arch_list": lambda: [f"sm_{major}{minor}"],
        "is_bf16_supported": lambda including_emulation=True: including_emulation or major >= 8,
        "mem_get_info": lambda device=None: (_BYTES, _BYTES),
        "empty_cache": lambda: None,
        "reset_peak_memory_stats": lambda device=None: None,
        "synchronize": lambda device=None: activity.wait("torch.cuda.synchronize"),
        "set_sync_debug_mode": lambda mode: setattr(activity, "forbids_waits", mode in ("error", 2)),
        "device": _Selection,
        "device_of": _Selection,
        "stream": _Selection,
        "Stream": Stream,
        "current_stream": Stream,
        "default_stream": Stream,
        "Event": Event,
        "CUDAGraph": graphs.CUDAGraph,
        "graph": graphs.graph,
        "graph_pool_handle": lambda: (0, 0),
        "is_current_stream_capturing": lambda: activity.own_capture() is not None,
        # The device draws from the host's generator.
        "default_generators": (torch.default_generator,),
        "get_rng_state": lambda device=None: torch.get_rng_state(),
        "set_rng_state": lambda state, device=None: torch.set_rng_state(state),
        "manual_seed": torch.default_generator.manual_seed,
        "manual_seed_all": torch.default_generator.manual_seed,
    }


def _with_cpu_for_cuda(function):
    @wraps(function)  # Dynamo reads the signature
    def call(*arguments, **options):
        if options.get("device_type") == "cuda":
            options["device_type"] = "cpu"
        return function(*["cpu" if each == "cuda" else each for each in arguments or ["cuda"]], **options)

    return call


def _share_the_autocast_of_the_cpu():
    torch.autocast.__init__ = _with_cpu_for_cuda(torch.autocast.__init__)
    for name in ("is_autocast_enabled", "set_autocast_enabled", "get_autocast_dtype", "set_autocast_dtype"):
        setattr(torch, name, _with_cpu_for_cuda(getattr(torch, name)))


def _serve_optimizers():
    group = torch._C._group_tensors_by_device_and_dtype

    def group_on_device(lists, with_indices=False):
        return {
            (CUDA if on_device(grouped[0][0][0]) else device, dtype): grouped
            for (device, dtype), grouped in group(lists, with_indices).items()
        }

    torch._C._group_tensors_by_device_and_dtype = group_on_device


def _replace_nccl_by_gloo():
    join = dist.init_process_group
    dist.init_process_group = lambda backend=None, *rest, device_id=None, **options: join(
        "gloo", *rest, **options
    )


def install(capability):
    vars(torch.cuda).update(_cuda_functions(capability))
    torch.Tensor.record_stream = lambda tensor, stream: None
    # Dynamo, optimisers and DataLoader would reach the driver through this other door.
    torch.accelerator.is_available = lambda: False
    torch.accelerator.current_accelerator = lambda check_available=False: None
    _share_the_autocast_of_the_cpu()
    _serve_optimizers()
    _replace_nccl_by_gloo()
    sys.modules["nvidia.dali"] = None  # it talks to the driver itself, so here it counts as not installed
