"""Talking to DynamoDB. Nothing here knows what tailrace stores.

transport, aws             the seam that every request takes, and the signed HTTP behind it
endpoints, region          where botocore sends a request, and through what
credentials, signing       the keys that sign it, kept fresh, and its signature
calls, errors              `Dynamo`, which retries and meters a call, and the failures that it raises
clock, usage               the service's time, and the capacity that calls consume
actions, edits             building writes and their expressions
sizing, guarded            transactions that shrink to what a table's capacity takes
reads, committed, tables   paged reads, reads that wait for a transaction, and describing or creating tables
codec, parsing, images     DynamoDB's JSON as Python values, and an item as an entity
"""
