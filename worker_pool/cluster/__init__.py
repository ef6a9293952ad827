"""Runs sessions on several machines, over NATS, with the calls of `Pool`."""

try:
    import nats  # noqa: F401
except ModuleNotFoundError:
    raise ModuleNotFoundError(
        'worker_pool.cluster needs nats-py: pip install "agent-worker-pool[cluster]"', name="nats"
    ) from None

from worker_pool import NodeDown
from worker_pool.cluster._client.cluster import Cluster, NodeInfo
from worker_pool.cluster._client.session import ClusterSession
from worker_pool.cluster._client.turn import ClusterTurn
from worker_pool.cluster._node.node import Node

__all__ = ["Cluster", "ClusterSession", "ClusterTurn", "Node", "NodeDown", "NodeInfo"]
