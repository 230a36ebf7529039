"""PairwiseRacing. On pulls, its guarantee rests on `bets`, `racing.wealth` and the order of steps.

`forecasts` and `planning` only steer: whatever they choose from earlier rounds keeps it.
"""
