"""The gateways, through which an agent sends, edits and recalls its own messages."""
