"""The peer: `author_stats` as a Bytewax dataflow with recovery on.

`dataflow` and its `client` import nothing of tailrace. `runs` starts them as a process, and measures it.
"""
