"""What the compiler lowers models to, and what every other layer runs from. Private, and free of I/O.

values, changes             values and their order; a log's shards and records
patterns, keys              key templates: building a key, and splitting one into fields
entities, recognition       tables, entities and fields; which entity an item belongs to
predicates, functions       conditions on an image; a user's mapper or computed field
members, measures           what a view is made of: copies, sums and tops
projections                 views and projectors; the whole `Plan`
dependencies, settling      which projections read what others keep; how long they take to become current
relations, client_writes    the reads that the client can follow; what its writes depend on
definition_text, meaning    a projection's stored definition, as words and as fingerprints
definitions                 how a stored definition differs from the declared one
corrections                 the projections that the first release may have got wrong
"""
