"""The declarations that users write. They only record what was written; `tailrace.compiler` checks it.

tables, entities    the application's tables and their items
elements, aliases   the maps in a list as rows; a second role for a model
views, members      the rows that tailrace writes, and what their fields hold
projectors          exports, and functions that feed a sink or are handed each change
relations           the reads that the client can follow
fields              `Post.score`, and the predicates built from it
rows                what entities, views and items share
typos, call_sites   mistakes that Python accepts in a class body, and where a declaration stands
assignments         declarations that no variable holds
functions           the digest of a user's function
lookup              from a declaration to its part of the plan
"""
