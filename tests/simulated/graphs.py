"""CUDA graphs. A capture has no effect, and a replay runs the recorded work on the recorded addresses."""

import threading
from contextlib import contextmanager

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from tests.simulated.ledger import activity
from tests.simulated.memory import CPU, on_device, placed, running, tensors_in, undisguised, with_tensors

_CHECKS_VALUES_ON_CPU_ONLY = {"one_hot"}


@contextmanager
def unobserved():
    """For the simulator's own work, which is neither checked nor recorded."""
    with undisguised(), _disable_current_modes(), torch.no_grad(), torch._C._DisableAutocast():
        yield


def _storages(value):
    return {tensor.untyped_storage()._cdata: tensor.untyped_storage() for tensor in tensors_in(value)}


class Capture(TorchDispatchMode):
    """The work does run, since later operators need its shapes. `undo` then takes back its effects."""

    def __init__(self, binds_every_thread):
        super().__init__()
        self.thread, self.binds_every_thread = threading.current_thread(), binds_every_thread
        self.fault = None
        self.work = []  # of (function, arguments, options, the tensors that receive its results)
        self.borrowed = []  # weak references to memory from outside, which a graph does not keep alive
        self._own, self._before = {}, {}
        self._random_state = torch.get_rng_state()

    @classmethod
    def ignore_compile_internals(cls):
        return True  # or torch.compile would stand aside, and run the Python

    def spoil(self, what):
        """As on a card, the capture is lost even if the caller catches the error."""
        self.fault = self.fault or f"CUDA error: operation not permitted when stream is capturing: {what}"
        return RuntimeError(self.fault)

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        options = options or {}
        with undisguised():
            given = any(map(on_device, tensors_in((arguments, options))))
            if operator.namespace == "profiler" or not (given or running.name):
                return operator(*arguments, **options)
            reads = given and torch.Tag.data_dependent_output in operator.tags
            if reads and running.name not in _CHECKS_VALUES_ON_CPU_ONLY:
                activity.forbid_in_capture(f"reading a value in {running.name}")
            changes_values = operator._schema.is_mutable and torch.Tag.inplace_view not in operator.tags
            return self.run(operator, arguments, options, changes_values)

    def run(self, function, arguments, options, changes_values=True):
        inputs = _storages((arguments, options))
        for key, storage in inputs.items():  # all, since batch norm writes where its schema does not say
            if key not in self._own and key not in self._before:
                self._before[key] = storage, storage.clone()
        result = function(*arguments, **options)
        made = {key: storage for key, storage in _storages(result).items() if key not in inputs}
        self._own |= made
        results = [
            placed(each) if _storages(each).keys() <= made.keys() else None for each in tensors_in(result)
        ]
        if made or changes_values:
            self.work.append((function, *with_tensors(self._address, (arguments, options, results))))
        return result

    def _address(self, tensor):
        """The same memory with today's shape, whatever becomes of `tensor`. A host scalar goes by value."""
        storage = tensor.untyped_storage()
        if not on_device(tensor) and not tensor.ndim:
            return tensor.detach().clone()
        if on_device(tensor) and storage._cdata not in self._own:
            self.borrowed.append(StorageWeakRef(storage))
            storage = torch._C._construct_storage_from_data_pointer(storage.data_ptr(), CPU, storage.nbytes())
        with torch.inference_mode(False):
            view = torch.empty(0, dtype=tensor.dtype, device=CPU)
            return view.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())

    def undo(self):
        for storage, before in self._before.values():
            storage.copy_(before)
        for storage in self._own.values():
            storage.fill_(255)  # NaN or -1 until the first replay
        torch.set_rng_state(self._random_state)


def launch(function, *arguments, **options):
    """Run work of the device that is no torch operator, and that writes into its arguments."""
    if not all(map(on_device, tensors_in((arguments, options)))):
        raise ValueError("Pointer argument cannot be accessed from Triton (cpu tensor?)")
    with unobserved():
        if capture := activity.own_capture():
            capture.run(function, arguments, options)
        else:
            function(*arguments, **options)


class CUDAGraph:
    _work = None

    def capture_begin(self, pool=None, capture_error_mode="global"):
        activity.forbid_in_capture("beginning another capture")
        activity.capture = Capture(binds_every_thread=capture_error_mode == "global").__enter__()

    def capture_end(self):
        capture, activity.capture = activity.capture, None
        capture.__exit__(None, None, None)
        with unobserved():
            capture.undo()
        if capture.fault:
            raise RuntimeError(capture.fault)
        self._work, self._borrowed = capture.work, capture.borrowed
        activity.captures += 1
        activity.graphs.add(self)

    def replay(self):
        if self._work is None:
            raise RuntimeError("Called CUDAGraph::replay without a preceding successful capture")
        activity.forbid_in_capture("replaying a graph")
        if any(memory.expired() for memory in self._borrowed):
            raise RuntimeError("CUDA error: the graph uses a tensor that has been freed since its capture")
        activity.replays += 1
        with unobserved():
            for function, arguments, options, targets in self._work:
                for target, result in zip(targets, tensors_in(function(*arguments, **options)), strict=True):
                    if target is not None:
                        target.copy_(result)

    def pool(self):
        return (0, id(self))

    def reset(self):
        if self._work is not None and activity.own_capture():
            activity.capture.spoil("freeing another graph")
        self._work = None
        activity.graphs.discard(self)

    __del__ = reset


@contextmanager
def graph(cuda_graph, pool=None, stream=None, capture_error_mode="global"):
    activity.wait("beginning a capture")
    cuda_graph.capture_begin(pool, capture_error_mode)
    try:
        yield
    finally:
        cuda_graph.capture_end()
