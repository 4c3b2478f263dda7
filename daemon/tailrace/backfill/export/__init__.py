"""DynamoDB's export to S3, in place of a scan. The stream gives what has changed since.

uri, s3            where an export is, and reading from there with retries
finding            the export of each table, from the URIs that a command was given
summary, checks    reading its manifests, and whether it can stand in for the table
manifest           an `Export`: what those say, once they are checked
files, lines       the items of one of its files
exports            the `Exports` of one command
file_check         reading all their files once, before anything is written
whole_read         making sure that the stream has lost nothing since
current_items      an export joined with the stream: what a scan would give now
row_listing        finding derived rows in that way, once the old generation is fenced
"""
