"""The message for an optional package that is absent."""


def missing_extra(extra: str, error: ModuleNotFoundError) -> ModuleNotFoundError:
    """The error for `barge.<extra>` to raise in place of `error`."""
    return ModuleNotFoundError(
        f"barge.{extra} needs {error.name}; run: pip install 'barge-tables[{extra}]'",
        name=error.name,
    )
