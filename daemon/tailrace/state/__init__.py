"""The state table: all that tailrace remembers beside the derived rows.

table, keys                          the table itself, and every key in it
projection_state, generations        a projection's item, and the reads and writes of it
projection_items                     decoding that item
footprints                           where a view's rows are, for when the models no longer say
stored_tables                        which table such a record means
registry, checkpoints                a log's numbered shards, and how far each lane has come in them
checkpoint_pace                      how often a lane stores that
cursors, entry_keys                  the further cursors of a join, a lookup or a cascade; their keys
joint_registry, numbering            one numbering for several streams, and what both registries share
followed_logs                        the logs of a projection, and the projections of a log
shard_tree, lineage, pruning         those shards in memory, which are new, and which can be forgotten
listing_turns                        sharing DescribeStream's rate among all processes
fence, lane_context                  what an operator gets from its lane, and writes under
fleet, leases, heartbeat_items       the whole deployment in one read, and the workers' heartbeats
troubles                             what a heartbeat says of retries and slow functions
failures, dead_letters, payloads     a batch's failures, their stored queue, and the images that it keeps
mutation_records, anchors, notices   for the views that the client keeps
outbox_opening                       creating the outbox, and telling it what the models read
receipts, secret                     for sinks
"""
