"""Offers the host's tools to a CLI, as an MCP server inside the worker."""
