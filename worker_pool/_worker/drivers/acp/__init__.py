"""The drivers of the agents that speak the Agent Client Protocol (ACP), version 1.

`driver` follows the protocol as it is specified. A module named for an agent holds its quirks.
"""
