"""The host's side of the other processes: the template, and a link to each worker."""
