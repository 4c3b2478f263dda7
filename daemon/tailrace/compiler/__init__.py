"""Turns declarations into a `Plan`: each is checked, then lowered, and one run reports every problem.

loading, models_import    `load_plan`, the way in; importing the user's file or module
plans, resolver           drive the run, and lower each model when it is first referred to
problems, options         collect the problems; check single options
kinds, tables, templates  check and lower types, tables and key templates; `table_names` has the real names
predicates                the same for a `where=`
classes, fields           check what all classes share; check and lower a stored or computed field
entities, elements        check and lower those
view_checks, members      check a view and its members, and `feeds` binds their sources to its key
views, aggregates         lower a checked view to a copy, or to sums and tops
derived_fields            the same for the fields that tailrace keeps on an entity
projectors, exports,
relations                 check and lower those; `functions`, `fingerprints` and `reach` see to code
collisions, key_tree      check that no two models can claim one key
limits                    checks last that DynamoDB would take each write and each stored definition
"""
