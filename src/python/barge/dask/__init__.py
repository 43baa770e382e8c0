"""Barge as the shuffle of Dask DataFrames on a `distributed` cluster.

Importing it lets `dataframe.shuffle.method` be "barge".
"""

from barge._extras import missing_extra

try:
    import pyarrow  # noqa: F401

    from barge.dask import _versions
except ModuleNotFoundError as error:
    raise missing_extra("dask", error) from error
else:
    _versions.check()

from barge.dask import _hook, _serialize
from barge.dask._daemons import Daemons, daemons
from barge.dask._merge import merge
from barge.dask._shuffle import shuffle

__all__ = ["Daemons", "daemons", "merge", "shuffle"]

_hook.install()
_serialize.register()
