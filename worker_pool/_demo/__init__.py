"""The stand-in CLI behind the `Demo` agent."""
