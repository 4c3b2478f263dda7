"""The model simulator: random models, data and commands, compared with an oracle. See docs/contributing.md.

`scenarios` draws a seed's `steps`, and `generator/` its models, as the plain data of `specs` and `models`.
`rendering` turns those into a models file. `runs` has `driver/` take each step against `system/`, which alone
imports tailrace. `oracle/` works out what should happen, `checks/` compares, and `failures` names what can be
wrong. `shrinking` makes a failing scenario small, and `describing` prints it. `keys` and `values` are
DynamoDB's keys and values. `additions` says what a seed draws on, and `plants` shows that a fault is caught.

The order of the random draws is part of a seed: change it, and every recorded seed runs differently.
"""
