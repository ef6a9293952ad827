"""Confines a CLI to its session, between the worker's fork and its exec."""
