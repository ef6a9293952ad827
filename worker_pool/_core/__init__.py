"""The pool's decisions, with no I/O: inputs go in, and effects come out. Begin with machine.py."""
