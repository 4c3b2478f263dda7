"""One client that stands for many processes."""

from tailrace.client.bucket_queues import BucketQueues


class Unqueued(BucketQueues):
    """Gives each write queues of its own, so that those which overlap in a bucket conflict."""

    def join(self, buckets):
        return BucketQueues().join(buckets)
