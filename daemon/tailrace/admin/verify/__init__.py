"""Comparing derived data with its definition, with no false alarm under traffic.

`operations` is the way in. A `verification` decides which projections can be compared, and starts again if
the ground moves. Its `examination` takes a cut and gives each projection's `audit` two looks at the rows.
`conclusion` turns an audit into a `verdict`. `by_key` does the same for only some rows. `orphans` keeps
what a cascade's verify found with no parent, and deletes that if asked.
"""
