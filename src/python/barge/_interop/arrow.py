"""Arrow's capsule protocols, for tables and columns."""

from typing import Any

from barge import _barge


def _refuse_unknown(options: dict[str, object]) -> None:
    unknown = [name for name, value in options.items() if value is not None]
    if unknown:
        raise NotImplementedError(f"unknown options: {', '.join(unknown)}")


class ArrowExport:
    """The host methods copy a GPU table to the host, and the device methods never copy.

    Barge ignores `requested_schema`, as the protocol allows.
    """

    __slots__ = ()

    _handle: _barge.Table
    _column: int

    def __arrow_c_schema__(self) -> Any:
        return _barge.export_arrow(self._handle, self._column, "schema")

    def __arrow_c_array__(self, requested_schema: object = None) -> Any:
        return _barge.export_arrow(self._handle, self._column, "array")

    def __arrow_c_stream__(self, requested_schema: object = None) -> Any:
        return _barge.export_arrow(self._handle, self._column, "stream")

    def __arrow_c_device_array__(self, requested_schema: object = None, **options: object) -> Any:
        _refuse_unknown(options)
        return _barge.export_arrow(self._handle, self._column, "device_array")

    def __arrow_c_device_stream__(self, requested_schema: object = None, **options: object) -> Any:
        _refuse_unknown(options)
        return _barge.export_arrow(self._handle, self._column, "device_stream")
