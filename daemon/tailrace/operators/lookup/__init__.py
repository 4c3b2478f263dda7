"""The lookup operator: a parent's fields, copied onto each child. Only the children have entries.

A child is the application's item, or a view's own row. Its copy is one plain update, which no cursor fences.
So every change to a copy is checked when it comes back on the stream, though it be our own.
"""
