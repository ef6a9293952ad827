"""The public handles, `Pool`, `Session` and `Turn`, and the work behind their calls."""
