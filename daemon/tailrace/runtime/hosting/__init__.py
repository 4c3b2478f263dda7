"""The threads of a process, and its end, which no user's code can put off.

loops     tailrace's event loop on a thread, and the users' loop on the main thread
signals   hearing SIGTERM and Ctrl-C while either loop is blocked
garbage   when the cycle collector runs
ending    leaving the process although threads or tasks remain
"""
