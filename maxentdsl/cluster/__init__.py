"""Partitioned tables on a Dask cluster: the only code that touches Dask, which it imports when first used."""

from maxentdsl.cluster.connect import connected, shared_client
from maxentdsl.cluster.opening import is_dask_frame, open_partitioned

__all__ = ["connected", "is_dask_frame", "open_partitioned", "shared_client"]
