"""The side of a cluster that runs on each machine, around an ordinary pool."""
