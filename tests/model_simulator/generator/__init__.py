"""Random models, out of the whole language.

`projections` draws the models, from `tables`, `entities`, `members`, `predicates` and `sources`. `editing`
changes them as people do, and `legality` keeps only what the manual allows. All draw with one `dice`, and
take values from `pools`.
"""
