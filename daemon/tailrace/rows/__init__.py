"""What all of a view's rows have in common.

keys, content             a row's key and its attributes, from a source image
source_items, owners      what an item's bookkeeping says of it as a source; the items that hold embedded rows
references                a child's parent, and what a parent lends to a lookup
layout, stamps            where the rows stand, and the bookkeeping that marks them as this deployment's
expiry                    when a row ceases to be kept
writes                    writing whole items in the log's order
damage, repair            noticing that something else has changed a row, and putting it right
obstacles                 dead letters about a row that cannot be written
purging, examples         removing the rows of a definition; counting rows for a message
permissions               the IAM actions that all of this takes
"""
