"""Operators: the few mechanisms that every projection is made of.

A plan names its operators, and `catalog.py` maps each name to a folder here. In a folder, `operator.py`
puts the parts together: `derive` says what an image contributes, `apply` takes a lane's records, `load`
writes a backfill's rows, `compare` serves verify, and `costs` and `permissions` serve `check` and `iam`.
`protocols.py` has the interface of each part. `entries/` is what joins, lookups and cascades share.
"""
