"""Creates and opens live experiments, which ask for pulls and are told their rewards."""

import os
import secrets
import warnings
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import EllipsisType
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastbandit import checks
from fastbandit.algorithms.catalogue import name_of
from fastbandit.arms.item_oracle import NEEDS_BOUNDS
from fastbandit.arms.oracle import Pull, checked_pull
from fastbandit.arms.scoring import Score, Scorer
from fastbandit.contract.algorithm import Algorithm, indexed, prepared, resolved
from fastbandit.contract.guarantees import NO_GUARANTEE
from fastbandit.engine.results import Result
from fastbandit.experiment import migration
from fastbandit.experiment.arm_list import ArmList, check_names, exact_sum
from fastbandit.experiment.assessment import Assessment, Progress, off_plan_sentence
from fastbandit.experiment.counting import TableCounter
from fastbandit.experiment.file import OpenRequest
from fastbandit.experiment.on_items import ItemFile, checked_items
from fastbandit.experiment.on_pulls import PullFile
from fastbandit.experiment.result_tables import TableInput, read_pulls
from fastbandit.experiment.settings import Settings, described
from fastbandit.experiment.state import AlreadyDoneError
from fastbandit.experiment.store import MOST_ARMS, Store, exclusive_run
from fastbandit.kernels.runtime.types import Counts
from fastbandit.kernels.statistics.totals import Totals
from fastbandit.protocol.limits import Status
from fastbandit.statistics.rewards import RewardModel, declared_rewards
from fastbandit.tables.table import ReadOptions
from fastbandit.version import __version__

OpenFile: TypeAlias = PullFile | ItemFile


class Experiment:
    """A live experiment: an algorithm that requests pulls in rounds, and is told their rewards.

    Make one with `create` or `open`. Then, in each round, `ask` which pulls to make, `tell` their
    rewards, and `advance`. Each call is saved before it returns, and processes may share the file.

    >>> import fastbandit as fb
    >>> world, means = np.random.default_rng(0), np.array([0.2, 0.7, 0.4])
    >>> algorithm = fb.Racing(epsilon=0.05, delta=0.1, rounds=3)
    >>> experiment = Experiment.create(None, algorithm, ["a", "b", "c"], rng=0, binary=True)
    >>> while not experiment.done:
    ...     plan = experiment.ask()
    ...     sums = world.binomial(plan.pulls, means[plan.arms])
    ...     label = experiment.tell(round=plan.round, arms=plan.arms, pulls=plan.pulls, sums=sums)
    ...     experiment.advance()
    >>> experiment.result.names
    ('b',)
    """

    def __init__(self, file: OpenFile) -> None:
        if not isinstance(file, OpenFile):
            raise TypeError("make an experiment with Experiment.create or Experiment.open")
        self._file = file

    @classmethod
    def create(
        cls,
        path: str | os.PathLike[str] | None,
        algorithm: Algorithm,
        n_or_names: int | Iterable[object],
        *,
        rng: checks.Rng = None,
        binary: bool = False,
        bounds: tuple[float, float] | EllipsisType | None = ...,
        sd: ArrayLike | None = None,
        normal: bool = False,
        minimize: bool = False,
        earlier: tuple[Any, ...] | None = None,
        items: Any = None,
    ) -> Self:
        """Start a live experiment in a new file, and return the `Experiment`.

        Args:
            path: A file that does not exist yet, or None to keep the experiment in memory.
            algorithm: Your own, or any built-in one but lil'UCB and LUCB.
            n_or_names: The number of arms, or a distinct name for each.
            rng: Seeds the algorithm's own random choices.
            binary: Whether each reward is 0 or 1. Without `items`, give exactly one of `binary`,
                `bounds` and `sd`.
            bounds: The least and the greatest reward of one pull. On `items`, 0 and 1 by default.
            sd: In place of `bounds`, for normal or sub-Gaussian rewards: the standard deviation
                of one pull, as one number or one for each arm.
            normal: With `sd`: the rewards are normal, and have just that sd. `Racing` then takes
                about half the pulls. If they are not, its guarantee may be false.
            minimize: Whether the lowest means are the best.
            earlier: For the racing algorithms: each arm's pulls and sum of rewards from before
                the experiment. They guide the choice of pulls, but no guarantee relies on them.
            items: The items that all arms are to be scored on: distinct texts or whole numbers, or
                how many there are. Results are then told for each arm and item.

        Raises:
            FileExistsError: If `path` exists already. A file is never overwritten.
        """
        arm_list = ArmList(*checks.count_and_names(n_or_names))
        n = checks.whole("the number of arms in an experiment", arm_list.n, 1, MOST_ARMS)
        if arm_list.names:
            check_names(arm_list.names)
        listed = None if items is None else checked_items(items)
        if listed and bounds is None:
            raise ValueError(NEEDS_BOUNDS)
        rewards = declared_rewards(
            n,
            binary=binary,
            bounds=None if bounds is ... else bounds,
            sd=checks.in_order_of(arm_list.names, "sd", sd),
            normal=normal,
            minimize=minimize,
            items=listed.count if listed else None,
        )
        totals = None
        if isinstance(earlier, TableInput):  # The command gives earlier data as a file.
            table = read_pulls(earlier, arm_list, rewards)
            rewards, totals = table.rewards, table.as_earlier_data(earlier.flags.running_totals)
        elif earlier is not None:
            totals = _checked_earlier(earlier, arm_list, rewards)

        algorithm = indexed(algorithm, n, arm_list.names)
        if (goal := prepared(algorithm, n, rewards).goal).never_stops:
            raise TypeError(goal.never_stops)
        algorithm, file_type = resolved(algorithm, n, rewards), ItemFile if listed else PullFile
        settings = Settings(
            algorithm=described(algorithm), n=n, rewards=rewards, seed=checks.seed(rng),
            earlier=totals, token=secrets.token_hex(8), created_by=f"fastbandit {__version__}",
            item_labels=listed.labels if listed else None,
        )  # fmt: skip
        player = file_type.player_type(algorithm, settings)
        if earlier is not None and goal.k < n and not player.spec.takes_any_pulls:
            raise ValueError(
                f"{name_of(algorithm)} takes no earlier data here: only the racing algorithms "
                "and Thresholding do, and not on items"
            )
        file = file_type(Store.create(path), settings, arm_list, algorithm)
        with file.store.transaction(write=True):  # If this fails, the file can be created again.
            file.store.initialise(settings.to_json(), arm_list.names)
            file.store_decision(player)
            if isinstance(earlier, TableInput):
                TableCounter(file, table, earlier).remember_as_earlier()
        return cls(file)

    @classmethod
    def open(cls, path: str | os.PathLike[str], *, algorithm: Algorithm | None = None) -> Self:
        """Return the `Experiment` that is stored in the file at `path`.

        An experiment on an algorithm of your own needs that `algorithm` again to `advance`.
        Raises FileNotFoundError, or ValueError if the file is damaged or is no experiment's.
        """
        return cls(open_file(path, algorithm))

    @property
    def done(self) -> bool:
        """Whether the experiment is over, because its algorithm has finished or it was stopped."""
        with self._file.transaction() as file:
            return file.done

    @property
    def result(self) -> Result | None:
        """The experiment's `Result`, with its chosen arms, or None until the experiment is done."""
        with self._file.transaction() as file:
            return Assessment(file).result() if file.done else None

    def ask(self) -> OpenRequest:
        """Return an `OpenRequest` with the pulls that are pending in the open round.

        Asking changes nothing. It raises ValueError if the experiment is done.
        """
        with self._file.transaction() as file:
            return file.ask()

    def tell(
        self,
        table: Any = None,
        /,
        *,
        round: int | None = None,
        arms: Any = None,
        pulls: Any = None,
        sums: Any = None,
        label: str | None = None,
        bounds: tuple[float, float] | None = None,
        name_column: str | Sequence[str] | None = None,
        successes_column: str | None = None,
        pulls_column: str | None = None,
        reward_column: str | None = None,
        item_column: str | Sequence[str] | None = None,
        user_column: str | Sequence[str] | None = None,
        where: Mapping[str, object] | None = None,
        grades: Mapping[Any, float | None] | None = None,
        repeats: Literal["mean"] | None = None,
        blank_is_zero: bool = False,
        skip_blank: bool = False,
    ) -> str:
        """Record one batch of results, for all or part of the experiment's open round.

        Args:
            table: A DataFrame in place of `arms`, `pulls` and `sums`. It has the arms' names, and
                either pulls and sums or a reward for each pull, in columns that say so.
                With `items` it has a name, an item and a reward in each row. A pair that was told
                before changes nothing, and one that no round has requested is kept for later.
            round: The results' round. For a table, by default its column "round" or the open one.
            arms: The indices or the names of the arms that were pulled.
            pulls: Each arm's number of pulls. More than was requested is fine, provided that the
                number did not depend on the rewards. The racing algorithms accept any number.
            sums: The sum of each arm's rewards. A dict or a pandas Series, here or as `pulls`, is
                matched to the arms by its labels.
            label: A name for the batch, which makes retries safe: the same label and content count
                once. If an unlabelled batch completes its arms' pulls, a duplicate is refused.
            bounds: The range of one pull's reward, if the experiment was created as binary.
            name_column: The column of `table` with the arms' names, as in `read_arms`.
            successes_column: The column with each row's sum of rewards.
            pulls_column: The column with each row's number of pulls.
            reward_column: The column of rewards, if each row is one pull.
            item_column: The column that names each reward's item.
            user_column: The user of each row. One pull is then one user, with the mean of their
                rows, and users of earlier tables are left out. "*" says that rows are independent.
            where: Keeps only the rows with these values, as in {"metric": "purchase"}.
            grades: The reward that each value of a cell stands for.
            repeats: With items, "mean" takes the mean of a pair's several rewards in this table.
            blank_is_zero: A missing number means 0.
            skip_blank: A missing number means that there is no result.

        Returns:
            The batch's label, which is made up if none was given. It is empty if a table of items
            or of users has nothing new.

        Raises:
            ValueError: If a result is impossible or for the wrong round. Nothing is then recorded.
        """
        if label is not None and not (isinstance(label, str) and label):
            raise TypeError(f"label must be a string that is not empty, got {label!r}")
        given = [column is not None for column in (arms, pulls, sums)]
        if table is None and round is not None and all(given):
            if isinstance(self._file, ItemFile):
                raise ValueError(
                    "this experiment's arms share their items, so it needs each reward: tell it a "
                    "table with the columns name, item and reward"
                )
            return self._file.tell_sums(round, [arms, pulls, sums], label, bounds)
        if table is None or any(given) or isinstance(table, str | os.PathLike):
            raise TypeError("tell needs round, arms, pulls and sums, or else a DataFrame")
        options = ReadOptions(
            where=where, blank_is_zero=blank_is_zero, skip_blank=skip_blank, grades=grades,
            repeats=repeats, user_column=user_column, name_column=name_column,
            item_column=item_column, successes_column=successes_column, pulls_column=pulls_column,
            reward_column=reward_column,
        )  # fmt: skip
        told = TableInput(table, options, round=round, label=label, bounds=bounds)
        return "".join(self._file.tell_table(told).labels) or label or ""

    def retract(self, label: str) -> None:
        """Remove the batch of results that `tell` recorded as `label`, and free that label.

        Raises ValueError if there is no such batch, or if its round has been closed.
        """
        with self._file.transaction(write=True) as file:
            if not isinstance(label, str) or (found := file.store.find(label)) is None:
                raise ValueError(f"no batch has the label {label!r}")
            if found[0] != file.round or file.done:
                raise ValueError(f"{label!r} cannot be retracted, as round {found[0]} is closed")
            file.store.retract(label)

    def advance(self, *, force: bool = False, round: int | None = None) -> None:
        """Close the experiment's open round, and let the algorithm choose the next round's pulls.

        Args:
            force: Close the round though pulls are pending, and lose the guarantee. An arm with too
                few pulls keeps its sample mean, and one with none drops out. The racing algorithms
                need no force. One with no guarantee needs it only to drop an arm without pulls.
            round: The round to close. If it is closed already, nothing changes: a retry is safe.

        Raises:
            ValueError: If the algorithm needs pulls that are pending, or the experiment is done.
        """
        seen, force = self._file.round, checks.flag("force", force)
        with self._file.transaction(write=True) as file:
            if round is not None and checks.whole("round", round, 1) < file.round:
                return
            file.require_open()
            if round is not None and round != file.round:
                raise ValueError(f"round {round} cannot be closed, as round {file.round} is open")
            if (waiting := file.awaited_arms()).size:
                if not (force and file.can_be_forced):
                    raise _pending_error(file, waiting)
                if round is None and seen != file.round:
                    raise ValueError(
                        f"someone else has closed round {seen}; round {file.round} is now open"
                    )
            player, closed, off_plan = file.player(), file.round, file.close_round()
            player.catch_up(file)
            file.store_decision(player)
        if off_plan and player.spec.guarantee != NO_GUARANTEE:
            warnings.warn(off_plan_sentence(file.arm_list, closed, off_plan), stacklevel=2)

    def withdraw(self, arms: Any) -> None:
        """Remove `arms`, given by name or by index, so they are never requested or chosen again.

        Unless the algorithm is `AnytimeRacing`, the guarantee needs a withdrawal that does not
        depend on the rewards. Raises ValueError for the control, or if fewer than k arms remain.
        """
        listed = self._file.arm_list.indices([arms] if np.isscalar(arms) else arms).astype(np.int64)
        with self._file.transaction(write=True) as file:
            if (new := np.unique(listed[~file.withdrawn[listed]])).size:
                file.require_open()
                left, k = np.count_nonzero(~file.withdrawn) - new.size, file.decision.spec.k
                if getattr(file.decision.spec.line, "control", None) in new:
                    raise ValueError("the control cannot be withdrawn; stop the experiment instead")
                if left < k:
                    raise ValueError(f"that would leave {left:,} arm(s), and k is {k:,}")
                file.store_withdrawal(new)

    def stop(self) -> Result:
        """End the experiment now, and return a `Result` with the best arms so far.

        Its guarantee has the epsilon that the data support, which is `Progress.certified_epsilon`.
        """
        with self._file.transaction(write=True) as file:
            if file.result is None:
                Assessment(file).store_result(Status.STOPPED)
            return Assessment(file).result()

    def run(
        self, pull: Pull | Score, *, executor: Executor | None = None,
        bounds: tuple[float, float] | None = None, chunk: int | None = None, retries: int = 0,
        failed: float | None = None,
    ) -> Result:  # fmt: skip
        """Run the experiment to its end with rewards from your function, and return the `Result`.

        Results are saved as they arrive, so after a crash you can call `run` again to continue.

        Args:
            pull: Given arrays of arm indices and of pull counts, returns each arm's sum of rewards.
                On shared items, it takes an arm's name and some items, and returns their rewards.
            executor: On shared items, an executor that makes several calls of `pull` at once.
            bounds: The range of one reward, if the experiment was wrongly created as binary. Sums
                that an earlier run refused as not binary are then counted.
            chunk: On shared items, the most items in one call.
            retries: On shared items, how often an item whose reward was None or NaN is retried.
            failed: On shared items, the reward for an item that fails in every retry.

        Raises:
            ValueError: If a reward is missing or impossible. The valid ones are stored first.
            RuntimeError: If another `run` of the same file is in progress.
        """
        file = self._file
        if isinstance(file, ItemFile):
            scorer = Scorer(pull, file.rewards_with(bounds), executor, chunk, retries, failed)
            call = partial(file.call_for_round, scorer)
        elif (executor, chunk, retries, failed) != (None, None, 0, None):
            raise ValueError("executor, chunk, retries and failed are for an experiment with items")
        else:
            call = partial(file.call_for_round, checked_pull(pull))
        with exclusive_run(file.store.path):
            if isinstance(file, PullFile) and bounds is not None:
                file.count_refused_sums(bounds)
            while True:
                with file.transaction():
                    if file.done:
                        return Assessment(file).result()
                    file.player()  # Raises before any pull if the replay fails.
                    request = file.ask()
                if request.arms.size:
                    call(request)
                with suppress(AlreadyDoneError):  # Another process may have called `stop`.
                    self.advance(round=request.round)

    def progress(self) -> Progress:
        """Return a `Progress` with the open round, the best arms so far, and their intervals."""
        with self._file.transaction() as file:
            return Assessment(file).progress()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle an experiment in memory with its results, and one in a file as the file's path."""
        return _unpickled, (self._file.store, self._file.given_algorithm)

    def __repr__(self) -> str:
        settings = self._file.settings
        return f"<Experiment: {settings.algorithm['name']} on {settings.n:,} arms>"


def _unpickled(store: Store, algorithm: Algorithm | None) -> Experiment:
    return Experiment(_open_store(store, algorithm))


def _pending_error(file: OpenFile, waiting: Counts) -> ValueError:
    pending, way_out = file.pending(), "advance by force and lose the guarantee"
    if not file.can_be_forced:
        way_out = "withdraw the arm"
    elif file.decision.spec.guarantee == NO_GUARANTEE:
        way_out = f"advance by force and drop the {waiting.size:,} arm(s) with no pulls at all"
    return ValueError(
        f"round {file.round} has {exact_sum(pending):,} pending pull(s) of "
        f"{np.count_nonzero(pending):,} arm(s), such as {file.arm_list.call(waiting[0])}; tell "
        f"their results, or {way_out}"
    )


def _checked_earlier(earlier: Any, arm_list: ArmList, rewards: RewardModel) -> Totals:
    if not isinstance(earlier, tuple | list) or len(earlier) != 2:
        raise TypeError(f"earlier must be a pair (pulls, sums), got {earlier!r:.80}")
    everyone = np.arange(arm_list.n)
    pulls, sums = (checks.aligned("earlier", it, everyone, arm_list.names) for it in earlier)
    return arm_list.merged(everyone, pulls, sums, rewards).totals


def open_file(path: str | os.PathLike[str], algorithm: Algorithm | None = None) -> OpenFile:
    """Open an existing experiment's file. `algorithm` is needed only if it is the user's own."""
    if not Path(path).is_file():
        raise FileNotFoundError(f"there is no experiment at {path}")
    return _open_store(Store(path), algorithm)


def _open_store(store: Store, algorithm: Algorithm | None) -> OpenFile:
    """Open the experiment in a `Store`, first converting it if it has an earlier file format."""
    migration.upgrade(store, algorithm)
    with store.transaction(write=False):
        stored, names = store.read_settings()
    settings = Settings.from_json(stored)
    algorithm = algorithm and indexed(algorithm, settings.n, names)
    file_type = PullFile if settings.rewards.items is None else ItemFile
    file = file_type(store, settings, ArmList(settings.n, names), algorithm)
    if algorithm is not None:
        settings.check_algorithm(algorithm, store.name)
        migration.complete(file, algorithm)
    with file.transaction():  # This checks every record, so a damaged file is refused at once.
        return file
