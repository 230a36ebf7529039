"""Converts an experiment's file from an earlier format to the current one, in one transaction.

Formats 3 and 4 had today's records, some under other names. Formats 1 and 2 stored requests and
totals, but neither the best arms nor the result. Those are computed from the totals where possible,
and otherwise by replaying the algorithm once.
"""

import copy
import os
from dataclasses import replace
from typing import Any

import numpy as np

from fastbandit.contract.algorithm import Algorithm
from fastbandit.contract.certificates import AS_ASKED, ON_INTERVALS, PULL_BY_PULL, Certificate
from fastbandit.contract.guarantees import NO_GUARANTEE, Promise
from fastbandit.engine.drivers import single_batch
from fastbandit.engine.evidence import chance_or_none
from fastbandit.experiment.arm_list import ArmList, ArmTotals
from fastbandit.experiment.assessment import Assessment
from fastbandit.experiment.file import ExperimentFile
from fastbandit.experiment.player import NO_ARMS, NO_MEANS, Player
from fastbandit.experiment.settings import AlgorithmSpec, Decision, Settings
from fastbandit.experiment.store import FORMAT_VERSION, TABLES, Store, fingerprint
from fastbandit.kernels.runtime.types import Array, Floats
from fastbandit.kernels.statistics.divergences import kl_upper
from fastbandit.kernels.statistics.totals import Totals
from fastbandit.protocol.limits import Status
from fastbandit.protocol.rounds import Answer, FlatRequest
from fastbandit.protocol.sets import UNKNOWN
from fastbandit.protocol.streams import Purpose, substreams
from fastbandit.statistics.diagnostics import Steadiness
from fastbandit.statistics.intervals import AnytimeBounds
from fastbandit.statistics.rewards import Bounded, RewardModel

_FIRST_WITH_RECORDS = 3
_KEPT_TABLES, _NEW_TABLES = TABLES[:5], TABLES[5:]
_OLD_TABLES = {
    "requests": "CREATE TABLE requests (round INTEGER PRIMARY KEY, checksum TEXT NOT NULL, "
    "arms BLOB NOT NULL, pulls BLOB NOT NULL)",
    "totals": "CREATE TABLE totals (round INTEGER PRIMARY KEY, checksum TEXT NOT NULL, "
    "pulls BLOB NOT NULL, sums BLOB NOT NULL)",
    "events": "CREATE TABLE events (id INTEGER PRIMARY KEY, round INTEGER NOT NULL, "
    "kind TEXT NOT NULL, checksum TEXT NOT NULL, arms BLOB NOT NULL)",
    "logs": "CREATE TABLE logs (id INTEGER PRIMARY KEY, about TEXT NOT NULL, "
    "checksum TEXT NOT NULL, results BLOB NOT NULL, contexts BLOB NOT NULL, batches BLOB NOT NULL)",
}
_TABLES_OF_FORMAT = {1: ["requests", "totals"], 2: list(_OLD_TABLES)}
_RULES = {"track-and-stop", "top-two", "kl-lucb", "kl-racing", "ucb-e"}
_NEW_NAMES = {"outcome": "decision", "nearness": "beaten", "paid up": "completing batch"}
_WHY_NO_RESULT = (
    "this experiment ended before results were stored, and only its algorithm as it was then knows "
    "which arms it chose. Open it once with Experiment.open(path, algorithm=...), or `stop` it to "
    "take the arms that the intervals favour"
)


def upgrade(store: Store, given: Algorithm | None) -> None:
    """Convert an experiment's file to the current format, or a copy in memory if read-only."""
    with store.transaction(write=False):
        if store.version() == FORMAT_VERSION:
            return
    places = [store.path, store.path.parent] if store.path else []
    if not (can_write := all(os.access(place, os.W_OK) for place in places)):
        store.move_to_memory()
    with store.transaction(write=True):
        if (version := store.version()) < _FIRST_WITH_RECORDS:
            _from_tables(store, _TABLES_OF_FORMAT.get(version, []), given)
        elif version < FORMAT_VERSION:  # Otherwise another process has just converted it.
            _from_records(store)
    store.is_read_only = not can_write


def complete(file: ExperimentFile, algorithm: Algorithm) -> None:
    """Finish converting an old experiment file: replay a user's algorithm to get its best arms."""
    with file.transaction():
        spec, has_no_best = file.decision.spec, not file.decision.best.size
        lacks_its_best = spec.opaque and not spec.line and file.history and has_no_best
        is_incomplete = file.result is None and (file.done or lacks_its_best)
    if is_incomplete and not file.store.is_read_only:
        with file.transaction(write=True):
            _recover(file, algorithm)


def _from_records(store: Store) -> None:
    """Upgrade an experiment file of format 3 or 4, so that older processes also stop using it."""
    (settings, names), records = store.read_settings(), list(store.records())
    store.execute("DELETE FROM records")
    since_start = any("since_start" in record.about for record in records)
    store.write_settings(settings | {"totals_since_start": since_start}, names)
    lacks_its_result = False
    for _, about, arrays in records:
        kind = about.pop("kind")
        if kind == "outcome":
            about["spec"], lacks_its_result = {"line": None} | about.pop("terms"), about["status"]
        elif kind == "round":
            about.setdefault("off_plan", None)
        elif kind == "item batch":
            arrays["failed"] = np.zeros(arrays["arms"].size, dtype=bool)
        elif kind == "result":
            lacks_its_result = False
        renamed = {_NEW_NAMES.get(name, name): array for name, array in arrays.items()}
        store.add_record(_NEW_NAMES.get(kind, kind), renamed, **about)
    if lacks_its_result:
        store.add_record("no result", why=_WHY_NO_RESULT)


def _from_tables(store: Store, old_tables: list[str], given: Algorithm | None) -> None:
    stored, names = store.read_settings([*_KEPT_TABLES, *map(_OLD_TABLES.__getitem__, old_tables)])
    is_format_1 = "rewards" not in stored  # Such a file may have gained the tables of format 2.
    settings = Settings.from_json({
        **{key: stored[key] for key in ("algorithm", "n", "seed", "created_by")},
        "rewards": {"bounds": stored["bounds"]} if is_format_1 else stored["rewards"],
        "earlier": stored.get("earlier"),
        "token": store.first_row("SELECT checksum FROM settings")[0],  # Old sheets used this id.
        "totals_since_start": any(store.batches_labelled("totals-")),
    })  # fmt: skip
    if given is not None:
        settings.check_algorithm(given, store.name)
    for statement in _NEW_TABLES:
        store.execute(statement)
    store.write_settings(settings.to_json(), names)

    algorithm = settings.built_in_or(given)
    file = ExperimentFile(store, settings, ArmList(settings.n, names), given)
    _copy_rounds(file, algorithm, "events" in old_tables, is_format_1)
    for _, label, log in list(store.batches_labelled("rows-")):  # Old logs kept no ids or times.
        store.add_record("file", label=label, digest=fingerprint(0, log), written=None)
    for table in old_tables:
        store.execute(f"DROP TABLE {table}")
    if algorithm is not None:
        _recover(file, algorithm)
    if file.done and file.result is None:
        store.add_record("no result", why=_WHY_NO_RESULT)


def _of_round(store: Store, table: str, round: int, *names: str) -> dict[str, Array] | None:
    columns = ", ".join(names)
    row = store.first_row(f"SELECT checksum, {columns} FROM {table} WHERE round = ?", round)
    return None if row is None else store.decoded(round, row, *names)


def _is_racing(settings: Settings) -> bool:
    """Whether an old experiment file used the Racing algorithm, which then worked differently."""
    return bool(settings.algorithm["name"] == "racing")


def _spec(settings: Settings, algorithm: Algorithm | None) -> AlgorithmSpec:
    if algorithm is not None:
        spec = Player(algorithm, settings).spec
        as_asked = spec._replace(takes_any_pulls=False, certificate=AS_ASKED)
        return as_asked if _is_racing(settings) else spec
    k, delta = (settings.algorithm["parameters"].get(name) for name in ("k", "delta"))
    k = k if isinstance(k, int) else 1
    return AlgorithmSpec(k, 0.0, chance_or_none(delta), NO_GUARANTEE, True, False, AS_ASKED)


def _copy_rounds(
    file: ExperimentFile, algorithm: Algorithm | None, has_events: bool, is_format_1: bool
) -> None:
    """Rewrite the requests, withdrawals and totals of a file of format 1 or 2 as records."""
    store, settings, spec = file.store, file.settings, _spec(file.settings, algorithm)
    query = "SELECT round, kind, checksum, arms FROM events ORDER BY id"
    events = [
        (round, kind, store.decoded(f"{round} {kind}", row, "arms")["arms"])
        for round, kind, *row in (store.execute(query) if has_events else ())
    ]
    for round in range(1, store.first_row("SELECT count(*) + 2 FROM totals")[0]):
        request = _of_round(store, "requests", round, "arms", "pulls")
        arms, pulls = request.values() if request else (NO_ARMS, NO_ARMS)
        now = [(kind, named) for when, kind, named in events if when == round]
        stopped = any(kind == "stop" for kind, _ in now)
        status = Status.STOPPED if stopped else None if request else Status.FINISHED
        in_play = np.zeros(settings.n, dtype=bool)
        in_play[arms] = True
        if now and algorithm is not None and not spec.takes_any_pulls:
            in_play |= _in_play_after(file, algorithm, round - 1)
        Decision(spec, status, arms, pulls, NO_ARMS, NO_MEANS, in_play).store(store)
        file.catch_up()
        for kind, named in now:
            if kind != "stop":
                file.store_withdrawal(named)

        totals = _of_round(store, "totals", round, "pulls", "sums")
        if totals is None:
            break
        if spec.takes_any_pulls:  # Such algorithms stored totals only for pulled arms.
            arms = np.flatnonzero(file.open.pulls)
        if request is None or arms.size != totals["sums"].size:
            raise store.damaged("a round is missing")
        told = ArmTotals.from_arrays({"arms": arms, **totals})
        answer = None if spec.takes_any_pulls else file.sums_as_asked(told.totals)
        if answer is not None and is_format_1:  # An arm without pulls got the lowest reward.
            lowest = (settings.rewards.worst + settings.rewards.offset) * pulls
            answer = np.where((told.totals.pulls == 0) & ~file.withdrawn[arms], lowest, answer)
        file.store_round(told, answer)
    if store.first_row("SELECT count(*) FROM requests")[0] != len(file.history) + bool(request):
        raise store.damaged("a round is missing")


def _in_play_after(file: ExperimentFile, algorithm: Algorithm, rounds: int) -> Array:
    """Return a mask of the arms not ruled out after `rounds` rounds, or of all arms if unknown."""
    if _is_racing(file.settings):  # Racing's unpulled leaders were still in play.
        return np.isin(np.arange(file.settings.n), _best_so_far(file, algorithm.k)["best"])
    player = _OldPlayer(algorithm, file.settings)
    if player.catch_up(file) is None and player.rounds == rounds:
        return player.decision().in_play
    return np.ones(file.settings.n, dtype=bool)


def _recover(file: ExperimentFile, algorithm: Algorithm) -> None:
    """Store an old file's last best arms and any result, if its algorithm can be replayed."""
    file.catch_up()
    if file.result is not None:
        return
    settings, was = file.settings, file.decision
    player = _OldPlayer(algorithm, settings, file.round)
    decision = was._replace(spec=_spec(settings, algorithm))
    if (settings.algorithm["name"] in _RULES and file.history) or _is_racing(settings):
        if file.history:
            decision = decision._replace(**_best_so_far(file, algorithm.k))
    elif not player.spec.takes_any_pulls:
        if player.catch_up(file) is not None:
            return
        now = player.decision()
        decision = now._replace(arms=was.arms, pulls=was.pulls, status=now.status or was.status)
    elif not was.status:
        return  # The best arms will be computed from the totals.
    decision.store(file.store)
    file.catch_up()
    if decision.status is not None:
        Assessment(_pooled(file)).store_result(Status(decision.status))
        file.catch_up()


def _best_so_far(file: ExperimentFile, k: int) -> dict[str, Any]:
    """Recompute the best k arms as a built-in algorithm chose them in file formats 1 and 2.

    Racing chose the highest lower bounds. Rules chose any accepted arms, and then the best means.
    """
    settings, replayed = file.settings, Totals.zeros(file.settings.n)
    rewards, fates = settings.rewards, np.zeros(settings.n)
    intervals = np.repeat([[-np.inf], [np.inf]], settings.n, axis=1)
    answer: Floats | None = None
    asked: dict[str, Any] = {"arms": NO_ARMS}
    for _, about, arrays in file.store.records():
        if about["kind"] == "answer":
            answer = arrays["sums"]
        elif about["kind"] == "round":
            sums = np.nan_to_num(arrays["sums"] if answer is None else answer)
            replayed.add_at(asked["arms"], Totals(asked["pulls"], rewards.sign * sums))
            answer = None
            if _is_racing(settings):
                pulled = asked["arms"]
                new = _racings_bounds(settings, k, replayed.take(pulled))
                intervals[:, pulled] = np.clip(new, *intervals[:, pulled])
        elif about["kind"] == "decision":
            if settings.algorithm["name"] == "kl-racing" and arrays["arms"].size:
                for arm in np.setdiff1d(asked["arms"], arrays["arms"]):  # Accepted or rejected.
                    is_best = replayed.sums[arm] > replayed.sums[arrays["arms"]].min()
                    fates[arm] = np.inf if is_best else -np.inf
            asked = arrays
    means = replayed.means(UNKNOWN)
    scores = intervals[0] if _is_racing(settings) else np.where(fates, fates, means)
    scores = np.where(file.withdrawn | file.dropped, UNKNOWN, scores)
    batch = single_batch(settings.n, rewards, settings.seed)
    ties = substreams(batch.streams, Purpose.TIES)
    chosen = batch.everyone.scored(scores, ties).top(k)
    order = substreams(batch.streams, Purpose.ORDER)
    (best,), (estimates,) = chosen.with_values(means[chosen.column]).ranked(order)
    return {"best": best, "estimates": rewards.sign * estimates}


def _racings_bounds(settings: Settings, k: int, turned: Totals) -> Floats:
    """Return the confidence bounds on scaled means that Racing used in file formats 1 and 2."""
    given, rewards = settings.algorithm["parameters"], settings.rewards
    step = np.searchsorted(given["schedule"], turned.pulls) + 1
    share = given["delta"] / (given["rounds"] or step * (step + 1))
    below, above = (np.log(2 * arms / share) / turned.pulls for arms in (settings.n, k))
    means = rewards.standard_sums(turned.pulls, rewards.sign * turned.sums) / turned.pulls
    if not isinstance(rewards, Bounded):
        return np.array([means - np.sqrt(below / 2), means + np.sqrt(above / 2)])
    means, upper = np.clip(means - rewards.standard_worst, 0, 1), np.vectorize(kl_upper)
    return np.array([1 - upper(1 - means, below), upper(means, above)])


class _OldPlayer(Player):
    """Replays an old experiment file whose algorithm now asks for other pulls, by scaling sums."""

    def _asks_for(self, stored: dict[str, Array]) -> bool:
        return np.array_equal(self._asked.arms if self._asked else NO_ARMS, stored["arms"])

    def _answers(self, asked: FlatRequest) -> list[Answer]:
        records = self._of_this_round
        sums = records.get("answer", records["round"])["sums"]
        records["answer"] = {"sums": sums * (asked.pulls / records["decision"]["pulls"])}
        return super()._answers(asked)


def _pooled(file: ExperimentFile) -> ExperimentFile:
    """Return a copy of the state that pools all rounds and earlier data, as formats 1 and 2 did.

    Those formats neither tested for changing means, nor stated their assumptions in a guarantee.
    """
    old, settings, spec = copy.copy(file), file.settings, file.decision.spec
    old.closed = file.closed.plus(settings.earlier) if settings.earlier else file.closed
    old.unsteady, old.steadiness = None, Steadiness(settings.n, settings.rewards)
    certificate = _OldIntervals() if spec.certificate is ON_INTERVALS else PULL_BY_PULL
    guarantee = spec.guarantee.removesuffix(settings.rewards.proviso)
    spec = spec._replace(certificate=certificate, guarantee=guarantee)
    old.settings = settings._replace(rewards=replace(settings.rewards, declared=False))
    old.decision = file.decision._replace(spec=spec)
    return old


class _OldIntervals(Certificate):
    """The confidence bounds of old AnytimeRacing files: delta / 4 for lower, the rest for upper."""

    pools_rounds, withdrawal_proviso = True, ""

    def own_bounds(self, promise: Promise, n: int, rewards: RewardModel, _: bool) -> AnytimeBounds:
        k, epsilon, delta = promise
        return AnytimeBounds(n, rewards, delta / (4 * n), 3 * delta / (4 * k), epsilon)
