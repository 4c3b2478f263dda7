"""Small models of protocols, checked in every state that they can reach.

`search` explores every interleaving of some actors. `shadows/` is the model of sweeping empty shadows, and
`test_shadows` searches it, with all of its rules and with each left out. `value_counts` and `view_lookups`
are smaller models, with tests of the same kind.
"""
