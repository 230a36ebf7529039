"""The entry point of the `fastbandit` command. It turns each error into a message and a status."""

import atexit
import gc
import io
import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterable
from typing import Annotated, Any, NoReturn

import typer
from typer import Option

from fastbandit.cli import experiment, simulation, study
from fastbandit.cli.options import with_options
from fastbandit.cli.output import notify
from fastbandit.version import __version__

_FAILURE, _BAD_INPUT, _INTERRUPTED = 1, 2, 130
_ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000


def _group(commands: Iterable[Callable[..., None]], **settings: Any) -> typer.Typer:
    group = typer.Typer(no_args_is_help=True, **settings)
    for command in commands:
        group.command()(with_options(command))
    return group


app = _group(
    [simulation.simulate, simulation.compare, study.leaderboard, study.reproduce],
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.add_typer(_group(experiment.COMMANDS, help=experiment.HELP), name="experiment")
app.add_typer(_group([study.run, study.report], help=study.HELP), name="study")


@app.callback(invoke_without_command=True)
def _top(version: Annotated[bool, Option("--version", help="Show the version.")] = False) -> None:
    """Find the best k of n arms in few rounds and few pulls.

    \b
    Examples:
      fastbandit compare uniform:2000 -k 20 --epsilon 0.01 --delta 0.1 --rounds 4
      fastbandit simulate ads.csv --algorithm racing -k 5 --epsilon 0.002 --delta 0.05
    """  # noqa: D301
    if version:
        print(f"fastbandit {__version__}")
        raise typer.Exit


class _NoteHandler(logging.Handler):
    """Prints the library's log messages, such as how it read a table."""

    def emit(self, record: logging.LogRecord) -> None:
        notify(record.getMessage())


def _fail(message: object, status: int) -> NoReturn:
    notify(f"error: {message}")
    sys.exit(status)


def main() -> None:
    """Run the `fastbandit` command, after setting up the process's output, warnings and Ctrl-C."""
    # Garbage collection over numba's many objects would take a tenth of a short command's time.
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.showwarning = lambda message, *_, **__: notify(f"warning: {message}")
    try:
        run_command()
    except SystemExit as stop:
        if stop.code == _INTERRUPTED:
            # Exit without waiting for threads that compile or simulate. They write no files.
            sys.stdout.flush()
            os._exit(_INTERRUPTED)
        raise


def run_command() -> None:
    """Run the command in `sys.argv`. Exit with status 2 for bad input, and 1 for other errors."""
    logger, handler = logging.getLogger("fastbandit"), _NoteHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        app(prog_name="fastbandit")
    except (ValueError, TypeError, ImportError) as error:
        _fail(error, _BAD_INPUT)
    except OSError as error:
        wrong_path = FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError
        place = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        status = _BAD_INPUT if isinstance(error, wrong_path) else _FAILURE
        _fail(f"{place}{error.strerror or error}", status)
    except MemoryError as error:
        _fail(f"out of memory; try fewer arms or trials. {error}", _FAILURE)
    except RuntimeError as error:
        _fail(error, _FAILURE)
    finally:
        logger.removeHandler(handler)
