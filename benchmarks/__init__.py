"""Costs, speed and memory, beside the handlers that users would write. See docs/performance.md.

`parts` lists what can be measured, at the `sizes` given. All use the seeded `workload`.
`units` counts read and write units on the `rig`, a worker in virtual time. `speed` (CPU and memory), `pace`
(latency and throughput) and `decoding` use the replaying `server`, against which `daemons` starts real
processes; `usage` and `stopwatch` time them. `baselines` are the hand-written handlers, and `report/` prints.
`memory/` has a server and loads of its own, which `growth` uses too. `joins/` has its own of all these.
`peer/` is a Bytewax dataflow, which `speed` runs beside tailrace.
`versus_release/` has the parts that run the release too.
`client_reads` times the synchronous client. `outbox_conflicts` is a command of its own.
"""
