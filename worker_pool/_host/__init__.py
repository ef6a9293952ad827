"""The host's side: the pool, its sessions and their processes."""
