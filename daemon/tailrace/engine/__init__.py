"""The engine: reading shards, and taking each projection through them.

`reader` offers each page of a shard to its lanes. A `lane` asks its `lane_timers` when to apply and when
to checkpoint, and leaves the doing to its `processor`, which has no timers and so serves the harness too.
"""
