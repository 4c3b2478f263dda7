"""What joins, lookups and cascades are made of: entries that list items by join value, and steps on cursors.

An item's lane writes its own entry, and only then looks at the other side. So of two items that change at
once, at least one lane sees the other's.

store, output   the entries in the state table; loading and comparing them
steps           what a record leads to: writing entries, a look, a fan-out
transactions    sending a step's writes with the move of its cursor, or a load's under its fence
batch           a lane's records on their cursors, side by side
links           a child's entry, and the condition that the child still points to its parent
families        a fan-out over such entries
"""
