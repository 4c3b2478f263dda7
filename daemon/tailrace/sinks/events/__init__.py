"""What the sinks `sqs`, `sns`, `eventbridge` and `http` share. Each of those supplies a `Channel`.

envelope   a record as a CloudEvent
channel    what a destination must tell and do
sink       the `Sink` over a channel
delivery   one write: requests side by side, each item's events in order
lines      the events that wait their turn, and what a failed write leaves for its retry
aws        calls to SQS, SNS and EventBridge, and what their errors mean
addresses  queue URLs and ARNs
"""
