"""Variants of numba's compiler that skip work which the library's functions do not need.

numba optimises each function and generates its machine code. Then it links the function into every
caller, and does both again. For a function that only compiled code calls, once is enough.
"""

import gc
import re
from types import SimpleNamespace
from typing import Any

from llvmlite import binding
from numba.core import codegen, compiler
from numba.core.environment import lookup_environment
from numba.core.typed_passes import NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes, WithLifting

from fastbandit.kernels.runtime.watch import note_compilation

# Non-atomic versions of numba's reference counting. The count is the first word of `%owner`.
_PLAIN_REFERENCE_COUNTS = """
declare void @NRT_MemInfo_call_dtor(ptr)
declare void @llvm.assume(i1)

define void @NRT_incref(ptr %owner) alwaysinline {
  %has_none = icmp eq ptr %owner, null
  br i1 %has_none, label %done, label %count
count:
  %before = load i64, ptr %owner
  %is_owned = icmp sgt i64 %before, 0
  call void @llvm.assume(i1 %is_owned)
  %after = add nsw i64 %before, 1
  store i64 %after, ptr %owner
  br label %done
done:
  ret void
}

define void @NRT_decref(ptr %owner) alwaysinline {
  %has_none = icmp eq ptr %owner, null
  br i1 %has_none, label %done, label %count
count:
  %before = load i64, ptr %owner
  %after = sub i64 %before, 1
  store i64 %after, ptr %owner
  %was_last = icmp eq i64 %after, 0
  br i1 %was_last, label %free, label %done
free:
  call void @NRT_MemInfo_call_dtor(ptr %owner) cold
  br label %done
done:
  ret void
}
"""


class _KernelLibrary(codegen.JITCodeLibrary):
    """A numba code library that runs LLVM's optimiser once, and skips numba's two earlier runs."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout  # noqa: SLF001 - as in the base class

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager()  # noqa: SLF001
        passes.run(self._final_module, builder)


class _CFunctionLibrary(_KernelLibrary):
    """A numba code library that exports one C function, and lets LLVM inline all others into it."""

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if not (function.is_declaration or self._is_called_from_outside(function.name)):
                # LLVM may now change how it is called. An "internal" one would still have a symbol,
                # and other kernels that share the function would be linked to that.
                function.linkage = "private"
        for variable in self._environments():
            if self.name not in variable.name:
                variable.linkage = "linkonce_odr"  # LLVM drops it, unless its function prints.
        super()._optimize_final_module()

    def _is_called_from_outside(self, name: str) -> bool:
        return name.startswith("cfunc.")

    def _finalize_final_module(self) -> None:
        super()._finalize_final_module()
        for variable in self._environments():
            self.codegen.set_env(variable.name, lookup_environment(variable.name))

    def _environments(self) -> list[Any]:
        """The LLVM globals through which numba's functions find their Python constants."""
        return [it for it in self._final_module.global_variables if "NumbaEnv" in it.name[:16]]


class _EntryLibrary(_CFunctionLibrary):
    """A numba code library for a user's `play` or simulator, which exports only its entry point.

    No other thread can see its arrays, so it counts their references without atomic instructions,
    which would each take several nanoseconds.
    """

    _final_module: Any

    def _optimize_final_module(self) -> None:
        counting = binding.parse_assembly(_PLAIN_REFERENCE_COUNTS)
        counting.data_layout = self._final_module.data_layout
        self._final_module.link_in(counting)
        super()._optimize_final_module()
        # LLVM would turn a running maximum into a branch, which random numbers keep mispredicted.
        selects = re.compile(r"(= select i1 [^!\n]*)$", re.MULTILINE)
        text = selects.sub(r"\1, !unpredictable !{}", str(self._final_module))
        name, self._final_module = self._final_module.name, binding.parse_assembly(text)
        self._final_module.name = name

    def _is_called_from_outside(self, name: str) -> bool:
        return self.name in name


class _CalleeLibrary(_KernelLibrary):
    """A numba code library that generates no machine code, as it is only linked into callers."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True

    def get_pointer_to_function(self, _name: str) -> int:
        return 0

    @property
    def codegen(self) -> Any:
        """A dummy code generator for numba to call, as this library has no machine code."""
        return SimpleNamespace(set_env=lambda *_: None)


class KernelCompiler(compiler.Compiler):
    """numba's compiler, without the passes that the library's own functions do not need."""

    library: type[Any] = _KernelLibrary
    skipped_passes: tuple[Any, ...] = (InlineClosureLikes, NopythonRewrites, WithLifting)
    """The numba passes to skip: those for closures, whole-array expressions and `with` blocks."""

    def define_pipelines(self) -> Any:
        """List numba's compiler passes, without `skipped_passes`, and with our LLVM library."""
        state = self.state
        state.library = self.library(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [it for it in pipeline.passes if it[0] not in self.skipped_passes]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        """Compile a function with the garbage collector paused, which saves a tenth of the time."""
        note_compilation()
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_collecting:
                gc.enable()


class CalleeCompiler(KernelCompiler):
    """The numba compiler for a function that only compiled code calls."""

    library = _CalleeLibrary


class EntryCompiler(KernelCompiler):
    """The numba compiler for the entry point that runs a user's `play` or simulator."""

    library = _EntryLibrary


class CFunctionCompiler(KernelCompiler):
    """The numba compiler for a C function, which is called only through its address."""

    library = _CFunctionLibrary
