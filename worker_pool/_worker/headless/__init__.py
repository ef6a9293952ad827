"""Runs an agent CLI as a child process, and talks to it through a driver."""
