"""`barge send` and `barge recv` for Parquet, Arrow IPC, CSV, JSON and .npy files.

The `barge` command runs this package as `python -m barge.files`. Both commands are in C, and this
package converts their files. It needs the `files` extra.
"""
