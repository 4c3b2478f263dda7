"""`tailrace discover`: from a sample of real tables to a models file. Start at `discovery.py`.

sampling      reads a bounded sample, spread over the table
items         what is kept of a sampled item, and how groups of items compare
words         the words that name things in keys, as opposed to values
tags          finds the type attribute
segments      splits keys, and tells their constants from their values
electrodb     the same for ElectroDB's keys, which spell that out
patterns      the one pattern that several keys have in common
groups        sorts the items into groups whose keys cannot collide, one for each entity
attributes    the attributes of a group as typed fields, without those whose names are data
templates     fills the slots of a group's keys with fields
entities      a table's entities, with comments on what the sample leaves open
names         Python names for any text
printing      the file
"""
