"""Delivers messages from the outbox to the host's sink."""
