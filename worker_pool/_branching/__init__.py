"""Copies and cuts a CLI's own files, for `fork`, `rewind` and `take_over`. It runs on a thread.

A CLI's own fork would need a running CLI, and leaves the later turns, or a link to the parent, in
the new files. But the start of a transcript is itself a transcript, with every tool call in it.
"""
