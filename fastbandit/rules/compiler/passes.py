"""Makes a user's `while` loop raise if it never ends, as Ctrl-C cannot reach compiled code."""

from typing import Any

from numba.core import compiler, ir
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.postproc import PostProcessor
from numba.core.untyped_passes import IRProcessing

from fastbandit.kernels.runtime.compiler import inline

MOST_TURNS = 1 << 29
"""Of all `while` loops in one call of a function."""


@inline
def _count_turn(turns: int) -> int:
    if turns > MOST_TURNS:
        raise RuntimeError
    return turns + 1


def _is_for_loop(header: Any) -> bool:
    return any(header.find_exprs("iternext"))


@register_pass(mutates_CFG=False, analysis_only=False)
class _CountTurns(FunctionPass):
    _name = "fastbandit_count_turns"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        blocks = state.func_ir.blocks
        graph = compute_cfg_from_blocks(blocks)
        headers = [blocks[label] for label in graph.loops() if not _is_for_loop(blocks[label])]
        if not headers:
            return False
        entry = blocks[graph.entry_point()]
        turns, count = (entry.scope.redefine(name, entry.loc) for name in ("$turns", "$count"))
        for header in headers:
            call = ir.Expr.call(count, (turns,), (), header.loc)
            header.prepend(ir.Assign(call, turns, header.loc))
        entry.prepend(ir.Assign(ir.Const(0, entry.loc), turns, entry.loc))
        entry.prepend(ir.Assign(ir.Global("count", _count_turn, entry.loc), count, entry.loc))
        PostProcessor(state.func_ir).run()
        return True


class GuardingCompiler(compiler.CompilerBase):
    """numba's usual pipeline, with that one pass more."""

    def define_pipelines(self) -> list[Any]:
        """The only pipeline."""
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.add_pass_after(_CountTurns, IRProcessing)
        pipeline.finalize()
        return [pipeline]
