"""DynamoDB's export to S3, in place of a scan.

s3         reading from a bucket, with retries
manifest   an `Export`: what its manifests say, once they are checked
files      the items of one of its files, which `lines` unpacks
"""
