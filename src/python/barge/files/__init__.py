"""`barge send` and `barge recv` for Parquet, Arrow IPC, CSV, JSON Lines and .npy files.

The `barge` command runs this package as `python -m barge.files`. It needs the `files` extra.
"""
