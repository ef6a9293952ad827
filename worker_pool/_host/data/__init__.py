"""What an operator does with sessions' data: keep, export, import, back up and erase it."""
