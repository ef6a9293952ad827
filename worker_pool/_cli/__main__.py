"""Runs the command as `python -m worker_pool._cli`."""

from worker_pool._cli import main

main()
