"""torch.compile: Dynamo really traces and guards, but what it traced runs as it is, without Inductor."""

from functools import wraps

import torch
from torch._dynamo.eval_frame import OptimizeContext
from torch.overrides import _get_current_function_mode_stack

from tests.simulated.ledger import activity
from tests.simulated.memory import device_work, on_device, placed, tensors_in


def _as_traced(graph, example_inputs):
    activity.forbid_in_capture("compiling")
    activity.compilations += 1
    return graph.forward


def _without_disguise(compiled):
    """Dynamo would trace the simulator itself. So compiled code sees CPU tensors, and is not checked."""

    @wraps(compiled)
    def call(*arguments, **options):
        given = any(map(on_device, tensors_in((arguments, options))))
        modes = [torch._C._pop_torch_function_stack() for _ in _get_current_function_mode_stack()]
        try:
            with device_work("compiled code" if given else None):
                result = compiled(*arguments, **options)
        finally:
            for mode in reversed(modes):
                torch._C._push_on_torch_function_stack(mode)
        return placed(result) if given else result

    return call


def install():
    compile_really, optimize = torch.compile, OptimizeContext.__call__

    def compile_without_inductor(model=None, *, backend="inductor", mode=None, options=None, **others):
        return compile_really(model, backend=_as_traced if backend == "inductor" else backend, **others)

    def optimize_without_disguise(context, target):
        compiled = optimize(context, target)  # for a module, this comes back here with its forward
        return compiled if isinstance(compiled, torch.nn.Module) else _without_disguise(compiled)

    torch.compile, OptimizeContext.__call__ = compile_without_inductor, optimize_without_disguise
