"""Backfills and rebuilds: three stages, with data between them.

1. `cut` scans the tables and reads their logs around the scan. It gives a `Cut`: every item as of one place.
2. `derive` turns those items into what each row should hold. It gives `StagedRows`, and does no I/O.
3. `load` starts a new generation and writes the rows.

`build` runs them in turn, and asks `refusals/` before anything is written. Verify shares the first two.
`stages` has the steps that go through every item or row, and `cluster/` has the same steps on Ray.

options, context, heartbeat, waiting   what a build may do and shares, and how it gets on with others
catch_up, log_catch_up, past           reading the logs around the scan, and back before it
backlog                                the changes that a consumer or a queue must get before its rows
staged_rows, subtotaling, row_loading  the rows between the stages, adding them up, and writing them
spill, multimap, snapshot, memory      keeping those on disk, and how much of them may be in memory
generation_start, inheritance          where the new lanes start, and what the generation takes over
versions, upgrades, redefinition       when a definition needs a build, and what the new one changes
retained_rows, leftovers, forgetting   finding retained values; removing earlier rows, or a projection's state
export/                                DynamoDB's export to S3, in place of a scan
mutation/                              the members that the client keeps, which cannot be loaded whole
"""
