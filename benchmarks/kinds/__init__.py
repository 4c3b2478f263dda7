"""Every kind of view, in virtual time: what a hot row costs, and how fast one lane goes.

`hot_row` and `lanes` are the parts, on the `models`. `events` makes their traffic, and `staleness` times it.
"""
