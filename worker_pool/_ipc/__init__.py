"""The messages between the host and a worker, and the pipe that carries them."""
