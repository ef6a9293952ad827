"""The template and the workers that it forks."""
