"""The simulator's seeds for joins, lookups and cascades: few keys, few join values, and short runs.

`runs` runs a seed. It draws a `world`, in which an `application` writes the entities of `models` to a
`store` whose transactions conflict, and one of the `stories` or `duels`, amid `simulation`'s chaos.
`definitions` says again what the models mean, with none of tailrace's code. By those, `monitor` checks each
write, and `oracle` the tables once the log is drained. `drift` spoils them for verify, and `plants` shows
that each rule of the protocol is missed when it is broken.
"""
