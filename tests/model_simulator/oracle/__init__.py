"""What should happen, by the manual. Nothing here, or in what it imports, comes from tailrace.

`application` keeps the `history` of writes, `images` reads an item as an entity or as elements, and
`predicates` tests those. From these, `views` works out a view's rows, using `rows`, `retention` and `expiry`,
and `functions` what projectors and consumers get.
`deployment` records what has been built, `definitions` tells which edits change a projection, and `stops`
says when tailrace may or must refuse to go on.
"""
