"""A breadth-first search of every interleaving of some actors over one store.

An actor is an immutable value. `actor.moves(store, rules)` yields each thing that it could do next, as a
`Move` of one atomic call. An actor that is never chosen again has crashed, or is frozen.
"""

from collections import deque
from functools import cache
from typing import Any, NamedTuple


class Move(NamedTuple):
    label: str
    store: Any
    actor: Any


class Search:
    def __init__(self, store, actors, rules):
        self._first = store, *actors
        self._moves = cache(lambda actor, store: list(actor.moves(store, rules)))
        self._came_from = {self._first: None}

    @property
    def stores(self):
        return {state[0] for state in self._came_from}

    def counterexample(self, fault_in):
        """The shortest trace to a store in which `fault_in` names a fault, or None once all are seen."""
        waiting = deque([self._first])
        while waiting:
            state = waiting.popleft()
            if fault := fault_in(state[0]):
                return [*self._trace(state), fault]
            for label, following in self._successors(state):
                if following not in self._came_from:
                    self._came_from[following] = state, label
                    waiting.append(following)
        return None

    def dead_end(self, is_goal):
        """After a whole search: a trace to a state from which no goal can be reached, or None."""
        hopeful = {state for state in self._came_from if is_goal(state[0])}
        doubtful = [state for state in reversed(self._came_from) if state not in hopeful]
        while doubtful:
            for state in doubtful:
                if any(following in hopeful for _, following in self._successors(state)):
                    hopeful.add(state)
            left = [state for state in doubtful if state not in hopeful]
            if len(left) == len(doubtful):
                return self._trace(left[-1])
            doubtful = left
        return None

    def _successors(self, state):
        for place in range(1, len(state)):
            for label, store, actor in self._moves(state[place], state[0]):
                yield (place, label), (store, *state[1:place], actor, *state[place + 1 :])

    def _trace(self, state):
        steps = []
        while self._came_from[state]:
            state, (place, label) = self._came_from[state]
            steps.append(f"{type(state[place]).__name__} {place}: {label}")
        return steps[::-1]
