"""The race on shared items. Its guarantee rests on `bets`, `racing.wealth` and `blocks`."""
