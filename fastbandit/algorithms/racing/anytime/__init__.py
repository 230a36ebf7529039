"""AnytimeRacing. Its guarantee rests on `AnytimeBounds` and `race`; `planning` only steers."""
