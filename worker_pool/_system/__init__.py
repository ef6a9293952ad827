"""Processes, files and sockets, and all that differs between operating systems."""
