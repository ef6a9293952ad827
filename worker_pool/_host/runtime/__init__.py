"""One session's runtime: it feeds the machine, and performs the machine's effects."""
