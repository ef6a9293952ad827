"""The decisions, with no I/O: events and the time go in, effects come out."""
