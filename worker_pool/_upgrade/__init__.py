"""Reads what formats 1 and 2 stored, when all sessions shared the operator's home.

Before its next start, export or backup, such a session's conversation is copied into a home of its
own. The old files stay until the session is deleted, so a kill at any point loses nothing.

The places named here are those that the two formats used. They don't follow the agents' records,
and a new agent needs nothing here.
"""
