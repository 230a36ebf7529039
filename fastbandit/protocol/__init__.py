"""What an algorithm asks for, and what it gets back.

An algorithm is a generator that plays a whole batch of trials. It yields a `RoundRequest`, and is
sent an `Answer` for each sweep in it by a simulator, a user's function or a live experiment.
"""
