"""The fault simulator: the real runtime, in virtual time, under faults drawn from a seed.

`runs` runs a seed. It draws a `world` (a store, a `sink`, workers and an `application` that writes the
entities of `models`) and one of the `scenarios`, which `simulation` surrounds with traffic and crashes.
Each process calls out through a `link`, which injects the `faults`; `drift` spoils rows for verify to find.
`monitor` checks every write. At the end, `checks` compares the rows with the `oracle`, and `verdicts` says
how the run ended. `plants` and `trials` show that a broken rule is caught. Every fifth seed also has the
models of `several_tables`. `joins/` has a second family of seeds, for joins, lookups and cascades.

The order of the random draws is part of a seed: change it, and every recorded seed runs differently.
"""
