"""Keeps each conversation to itself. This runs in the host, off its loop, before each start.

A session gets a home of its own, an allow list of variables, and a plan of the paths that it may
use, which the worker enforces. Two rules hold throughout:

- No right follows from a file that an agent can write.
- In a folder that an agent can write, the pool follows no link.
"""
