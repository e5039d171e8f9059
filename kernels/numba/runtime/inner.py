"""A compiler for functions that only other kernels call, which builds on Numba's internals.

A caller links in the LLVM code of all that it calls, and assembles the whole. Numba also assembles each of
those functions alone. That code never runs, and only adds to the wait after installing.
"""

from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

_copy_for_callers, _assemble = JITCodeLibrary._get_module_for_linking, JITCodeLibrary._finalize_final_module


class _Unassembled(JITCodeLibrary):
    def _finalize_final_module(self) -> None:
        self._finalized = True
        _copy_for_callers(self)
        for function in self.get_defined_functions():
            function.linkage = "available_externally"  # for which LLVM emits nothing
        _assemble(self)


class InnerCompiler(Compiler):
    def compile_extra(self, func: Any) -> Any:
        self.state.library = _Unassembled(self.state.targetctx.codegen(), func.__qualname__)
        return super().compile_extra(func)
