"""Records one batch of pulls and sums, unless it is a retry or does not belong."""

import numpy as np

from fastbandit import checks
from fastbandit.experiment.arm_list import MOST_PULLS_TOLD, ArmList
from fastbandit.experiment.facts import Facts
from fastbandit.experiment.file import ExperimentFile
from fastbandit.experiment.store import NOTHING, Told, fingerprint
from fastbandit.kernels.runtime.types import Counts


def record_batch(
    experiment: ExperimentFile[Facts],
    round: int,
    told: Told,
    label: str | None,
    late: Told = NOTHING,
) -> str:
    """Record a checked batch, and return its label. `late` is any part from earlier rounds."""
    store, round = experiment.store, checks.whole("round", round, 1)
    with experiment.facts(write=True) as facts:
        takes_any = facts.outcome.terms.takes_any_pulls
        if label is not None and (found := store.find(label)):
            if found[1] == fingerprint(found[0] if takes_any else round, told):
                return label
            raise ValueError(
                f"the label {label!r} was told in round {found[0]} with other content; use a new "
                "label, or retract that batch first"
            )
        facts.require_open()
        if round > facts.round or (round < facts.round and not takes_any):
            raise ValueError(
                f"these results are for round {round}, but round {facts.round} is open"
            )
        if not takes_any:
            refuse_unasked(facts, experiment.arm_list, told.arms)
        _refuse_overflow(facts, experiment.arm_list, told)
        if label is None and (twin := facts.paid_up.get(fingerprint(round, told))):
            raise ValueError(
                f"these results repeat {twin!r}, which paid all that its arms owed, so they were "
                "not counted again. If they are further pulls, give them a new label"
            )
        label = label or experiment.new_label("batch")
        if round == facts.round and facts.is_paid_up_by(told):
            store.add_record("paid up", label=label, fingerprint=fingerprint(round, told))
        store.add_batch(facts.round, label, told)
        late = told if round < facts.round else late
        if late.arms.size and facts.outcome.terms.certificate.sets_late_pulls_apart:
            store.add_record("late batch", late.arrays(), label=label)
    return label


def refuse_unasked(facts: Facts, arm_list: ArmList, arms: Counts) -> None:
    """Refuse arms that are not in the open round's request."""
    asked = facts.outcome.arms
    if (unasked := arms[asked[np.searchsorted(asked[:-1], arms)] != arms]).size:
        raise ValueError(f"round {facts.round} did not ask for {arm_list.call(unasked[0])}")


def _refuse_overflow(facts: Facts, arm_list: ArmList, told: Told) -> None:
    too_many = told.arms[facts.open.pulls[told.arms] + told.totals.pulls > MOST_PULLS_TOLD]
    if too_many.size:
        raise ValueError(f"{arm_list.call(too_many[0])} must have fewer than 2^53 pulls in a round")
    if (total := facts.pulls + told.pulls) > checks.MOST_PULLS:
        raise ValueError(f"an experiment must have fewer than 2^63 pulls, and this makes {total:,}")
