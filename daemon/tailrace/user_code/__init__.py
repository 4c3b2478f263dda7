"""Calling users' code, so that whatever it does harms only its own projection.

failures      computed fields, mappers and measures: any exception as a `BadRecord`, and safe words for it
calls         consumers and users' sinks: each call in a task of its own, on the users' event loop
judgement     whether what such a call raised means a retry, a pause or a dead letter
redaction     taking an item's values out of a message
watch         which projections' calls block the loop, are slow, or do not return
patience      when a build or a verify gives up on a call
thread_pools  each projection's own default pools of threads
"""
