"""Parts that make one measurement of today's code and of the release's, in virtual time.

`outbox` and `consumer` are the parts. Through `both`, they run `outbox_writers` and `consumer_calls` in a
process for each version. Those use the `stage`, which is all that knows how the versions differ.
"""
