"""Verifying only the rows with certain key fields, such as one tenant's.

`operations` is the way in. A `selection` says which rows are meant, and `routes` how to read them and their
sources. `staging` leaves all other rows out of an audit, and `examination` takes the cut along the routes.
From there on it is a whole verify's work. `doubt` tells when a Query's result needs a Scan to confirm it,
`report` lists the rows with their sources, and `correction` is the repair, with `aggregate_correction`,
`join_correction` and the lanes' `backlog`.
"""
