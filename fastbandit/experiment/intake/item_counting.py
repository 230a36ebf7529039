"""Counts rewards on shared items. Each is known by its arm and its item, so it counts once."""

import numpy as np

from fastbandit import checks
from fastbandit.experiment.intake.counting import Receipt
from fastbandit.experiment.items import ItemRounds, Scored
from fastbandit.experiment.ledger import Ledger, check_label

_ROUNDING = 1e-14  # A spreadsheet keeps 15 digits.


def hand_in_scored(ledger: Ledger, scored: Scored, round: int | None, label: str | None) -> Receipt:
    """Record those of these checked rewards that the open round is owed."""
    check_label(label)
    with ledger.facts(write=True) as facts:
        assert facts.item_rounds is not None
        told, are_open = facts.item_rounds.look_up(scored)
        were_told = ~np.isnan(told)
        if (changed := were_told & ~np.isclose(told, scored.rewards, _ROUNDING, 0)).any():
            raise _changed_reward(ledger, facts.item_rounds, scored.take(changed), told[changed][0])
        new = scored.take(are_open & ~were_told & ~facts.withdrawn[scored.arms])
        repeated, labels = int(were_told.sum()), []
        unasked = scored.arms.size - repeated - new.arms.size
        is_a_retry = round is not None and checks.whole("round", round, 1) < facts.round
        if round not in {None, facts.round} and (new.arms.size or not is_a_retry):
            raise ValueError(
                f"these results are for round {round}, but round {facts.round} is open"
            )
        if new.arms.size or not repeated:
            facts.require_open()
            if not new.arms.size:
                raise ValueError(
                    f"round {facts.round} asked for none of these {unasked:,} reward(s); ask shows "
                    "which items each arm owes"
                )
            if label is not None and ledger.store.find(label):
                raise ValueError(f"the label {label!r} was told with other content; use a new one")
            labels = [label or ledger.new_label("batch")]
            ledger.store.add_batch(facts.round, labels[0], new.by_arm())
            ledger.store.add_record("item batch", new._asdict(), label=labels[0])
    return Receipt(labels, new.arms.size, repeated, new.by_arm(), unasked)


def _changed_reward(ledger: Ledger, rounds: ItemRounds, changed: Scored, was: float) -> ValueError:
    assert ledger.items is not None
    label, (item,) = (
        rounds.label_of(changed.arms[0], changed.places[0]),
        ledger.items.at(changed.places[:1]),
    )
    way_out = f"To correct it, retract {label} first" if label else "Its round is closed"
    return ValueError(
        f"{ledger.roster.call(changed.arms[0])} was told a reward of {was:.15g} on the item "
        f"{item!r:.60} before, not {changed.rewards[0]:.15g}. {way_out}. Nothing was recorded"
    )
