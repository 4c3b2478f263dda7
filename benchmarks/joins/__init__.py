"""A join, a lookup and a cascade, each beside a hand-written handler.

`events`, `fan_out` and `races` are the parts. In each, the `application` writes to a `store`, and one of the
two `keepers` follows: tailrace with these `models`, or the handlers of `by_hand`.
`server` holds the store for real processes.
"""
