"""The aggregate operator: sums and tops, folded into a row exactly once. `operator` puts it together.

derive, shares, steps             what an image gives each row, and what a change of that does to it
apply, lane_folds, folding        a lane's batch, its folds, and the arithmetic of one
hot_rows, lane_holds              which rows are hot, and holding a lane's effects on them for a joint write
held_effects, write_cost          what is held, and the units by which those writes are paced
row_state, encoding, layout       a row in memory, as attributes, and the item that it is folded in
store, row_cache                  reading and writing those items
top_index, refill                 every candidate for a top, and refilling one that has lost an entry
value_counts, value_folds         how many items have each value of a distinct count, and changing that
rows                              what those parts share, with a subclass for where readers find the row:
in_place, embedded, sparse        the last two publish from a shadow, by `shadowed`; `shadows` sweeps those
expiry_marks, expiry_sweep        listing the rows that expire, and removing their bookkeeping once they have
locate, load                      a backfill's finding and writing of rows
retention, lost_values            keeping what the table cannot give back through a rebuild, and damage
past, whole_values, splitting     taking that over from rows that something else wrote
compare, row_comparison, bounds   verify
value_bounds                      the same for distinct counts
redrive                           trying a dead letter again
costs, samples, permissions       `check` and `iam`
"""
