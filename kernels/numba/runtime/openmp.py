"""Running a kernel on torch's OpenMP threads from inside compiled code, which costs 2 microseconds.

The threads of `threads.split` come through Python and sleep on the GIL, which costs 20 to 45.
"""

from collections.abc import Callable
from typing import Any

import torch
from llvmlite import ir

import numba
from fastaug.kernels.numba.runtime.threads import split, team
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_PIXELS_PER_PART = 32_768  # passes over a pixel; the grain of torch's own loops
_FAILED = 2  # a flag beside the 1 of a kernel that returns True
_WORD, _LONG = ir.IntType(32), ir.IntType(64)


def _can_fork() -> bool:
    """Whether Numba still has the undocumented parts that `_task` and `forked` are made of."""
    try:
        context = numba.core.base.BaseContext
        return all((context.call_internal_no_propagate, context.add_linking_libs, context.make_array))
    except AttributeError:
        return False


_CAN_FORK = _can_fork()


def _borrowed(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """`value` with arrays that count no references, which the threads would contend for."""
    if isinstance(kind, types.BaseTuple):
        members = zip(kind, cgutils.unpack_tuple(builder, value), strict=True)
        return context.make_tuple(builder, kind, [_borrowed(context, builder, *each) for each in members])
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder, value)
        array.meminfo = array.meminfo.type(None)
        return array._getvalue()
    return value


def _task(context: Any, module: Any, compiled: Any, shared: Any) -> Any:
    """What each thread runs: it takes parts until none is left, and flags those that return True or raise."""
    task = ir.Function(module, ir.FunctionType(ir.VoidType(), [shared]), module.get_unique_name("task"))
    task.linkage = "internal"
    builder = ir.IRBuilder(task.append_basic_block())
    *given, taken, flags = (cgutils.gep_inbounds(builder, task.args[0], 0, at) for at in range(6))
    arguments, start, stop, parts = map(builder.load, given)

    def edge(part: Any) -> Any:
        return builder.add(start, builder.sdiv(builder.mul(builder.sub(stop, start), part), parts))

    with cgutils.for_range(builder, parts) as loop:
        part = builder.atomic_rmw("add", taken, _LONG(1), "monotonic")
        with builder.if_then(builder.icmp_signed(">=", part, parts)):
            loop.do_break()
        values = [*cgutils.unpack_tuple(builder, arguments), edge(part), edge(builder.add(part, _LONG(1)))]
        status, result = context.call_internal_no_propagate(
            builder, compiled.fndesc, compiled.signature, values
        )
        answer = builder.zext(result, _LONG) if compiled.signature.return_type == types.boolean else _LONG(0)
        builder.atomic_rmw("or", flags, builder.select(status.is_error, _LONG(_FAILED), answer), "monotonic")
    builder.ret_void()
    return task


def forked(kernel: Any) -> Any:
    """`fork(arguments, team)` for an `entry` to call, which runs `kernel(*arguments, start, stop)` in parts.

    `team` comes from `run_forked`, to which the entry must hand the result.
    """
    if not _CAN_FORK:
        return numba.njit(lambda arguments, team: 1 if kernel(*arguments, team[0], team[1]) else 0)

    @intrinsic
    def fork(typing: Any, arguments: Any, team: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            kernel.compile(kinds := (*arguments, types.int64, types.int64))
            compiled = kernel.overloads[kinds]
            context.add_linking_libs([compiled.library])
            *span, parallel, threads = cgutils.unpack_tuple(builder, values[1])
            fields = [_borrowed(context, builder, arguments, values[0]), *span, _LONG(0), _LONG(0)]
            shared = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, fields))
            task = _task(context, builder.module, compiled, shared.type)
            with builder.if_else(cgutils.is_null(builder, parallel)) as (alone, together):
                with alone:
                    builder.call(task, [shared])
                with together:
                    kind = ir.FunctionType(ir.VoidType(), [task.type, shared.type, _WORD, _WORD])
                    start_team = builder.inttoptr(parallel, kind.as_pointer())
                    builder.call(start_team, [task, shared, builder.trunc(threads, _WORD), _WORD(0)])
            return builder.load(cgutils.gep_inbounds(builder, shared, 0, 5))

        return types.int64(arguments, types.UniTuple(types.int64, 5)), emit

    return fork


def run_forked(forking: Callable[..., int], arguments: tuple, count: int, pixel_passes: int) -> bool:
    """Run an entry that calls a `forked` kernel over `range(count)`. True if any part returned True."""
    if not count:
        return False
    parts = min(count, count * pixel_passes // _PIXELS_PER_PART)
    if parts <= 1 or (threads := torch.get_num_threads()) == 1:
        flags = forking(arguments, (0, count, 1, 0, 1))
    elif _CAN_FORK and (parallel := team()):
        # Always the whole team: a smaller one would make OpenMP end the rest of its threads.
        flags = forking(arguments, (0, count, min(parts, threads), parallel, threads))
    else:
        flags = max(
            split(lambda start, stop: forking(arguments, (start, stop, 1, 0, 1)), count, pixel_passes)
        )
    if flags & _FAILED:
        raise MemoryError("a kernel could not allocate its scratch memory")  # all that one can raise
    return bool(flags)
