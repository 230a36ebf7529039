"""Reports of progress: none, a bar on a terminal, or calls of a user's function."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TypeAlias

from fastbandit import checks

Report: TypeAlias = Callable[[int, int], object]
"""Called with the work done and the work in all."""

Progress: TypeAlias = bool | Report


def progress_reporter(progress: Progress, unit: str) -> AbstractContextManager[Report]:
    """The context in which to report, for a user's `progress` argument."""
    if callable(progress):
        return nullcontext(progress)
    if checks.flag("progress", progress):
        return _bar(unit)
    return nullcontext(lambda _done, _total: None)


@contextmanager
def _bar(unit: str) -> Iterator[Report]:
    from rich import progress as bars  # noqa: PLC0415 - importing fastbandit must not load it
    from rich.console import Console  # noqa: PLC0415

    console = Console(stderr=True)
    with bars.Progress(
        bars.BarColumn(),
        bars.TextColumn("{task.description}"),
        bars.TimeRemainingColumn(),
        bars.TextColumn("left"),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not (console.file.isatty() or console.is_jupyter),
    ) as bar:
        task = bar.add_task(unit, total=None)
        yield lambda done, total: bar.update(
            task, completed=done, total=total, description=f"{done:,} of {total:,} {unit},"
        )
