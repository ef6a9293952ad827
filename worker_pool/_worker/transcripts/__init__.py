"""Follows a transcript, and matches its turns to the prompts of the host."""
