"""Sources: the logs that projections read changes from.

A log is a set of shards. A shard is an ordered run of changes, each with the item's old and new image and a
rising sequence number. One that ends is continued by its children, and all changes to one item lie in order
along one line of parents and children.

A new source implements the two protocols in `log`. `Log` lists the shards, and says how long their records
last. `ShardIterator` reads one shard on from a `Position`, as `Page`s, which also say up to what time the
shard is complete and whether it has ended. `App.log` opens a source by its name.

log_ids             what a log's id says, and the id of several streams together
waiting             the bounded wait for a log to be ready, or to list a shard
absence             whether an unlisted shard has left the log
streams             DynamoDB Streams
stream_shards       its listings
stream_pages        getting a shard's pages
shard_ages          what a shard's id says of its age
outbox              the log that clients write, in the state table
outbox_rows         its stored format
outbox_attributes   which attributes its rows must carry
"""
