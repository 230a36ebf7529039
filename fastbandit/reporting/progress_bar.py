"""Reports a job's progress, as a bar on a terminal or by calling a user's function."""

import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Protocol, TypeAlias, TypeVar

from fastbandit import checks

ProgressOption: TypeAlias = bool | Callable[[int, int], object]
_Item = TypeVar("_Item")


class Reporter(Protocol):
    """A function to call with the items done, the total, and optionally the share of work done."""

    def __call__(self, done: int, total: int, share: float | None = None, /) -> object: ...  # noqa: D102


def progress_reporter(progress: ProgressOption, unit: str) -> AbstractContextManager[Reporter]:
    """A context manager that gives a progress callback: a terminal bar, or the user's function."""
    if callable(progress):
        return nullcontext(lambda done, total, _share=None: progress(done, total))
    if checks.flag("progress", progress) and _is_terminal_or_notebook():
        return _bar(unit)
    return nullcontext(lambda *_: None)


def with_progress(
    items: Collection[_Item], progress: ProgressOption = True, unit: str = "experiments"
) -> Iterator[_Item]:
    """Yield each item, and report how many are done."""
    with progress_reporter(progress, unit) as report:
        for done, item in enumerate(items):
            report(done, len(items))
            yield item
        report(len(items), len(items))


def announce_compiling() -> None:
    """Print a notice that compilation has begun, on a terminal and from the main process only."""
    import multiprocessing  # noqa: PLC0415 - importing fastbandit must not load it

    if _is_terminal_or_notebook() and multiprocessing.parent_process() is None:
        sys.stderr.write("fastbandit is compiling for this machine; it keeps the result on disk.\n")
        sys.stderr.flush()


def _is_terminal_or_notebook() -> bool:
    return bool(sys.stderr and sys.stderr.isatty()) or "ipykernel" in sys.modules


@contextmanager
def _bar(unit: str) -> Iterator[Reporter]:
    from rich import progress as bars  # noqa: PLC0415 - importing fastbandit must not load it
    from rich.console import Console  # noqa: PLC0415

    columns = bars.BarColumn(), "{task.description}", bars.TimeRemainingColumn(), "left"
    console = Console(stderr=True)
    with bars.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(unit, total=None)

        def report(done: int, total: int, share: float | None = None) -> None:
            share = done / total if share is None else share
            bar.update(task, completed=share, total=1, description=f"{done:,} of {total:,} {unit},")

        yield report
