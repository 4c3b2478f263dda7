"""The cascade operator: the one part of tailrace that deletes the application's own items.

Children have entries, and a removed parent has a tombstone. `purge.py` has the only write to a child.
"""
