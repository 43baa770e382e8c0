"""The command line: the options of `barge send` and `barge recv`, and those of the formats."""

import argparse
import math
import re
from pathlib import Path
from typing import NoReturn

from barge._arguments import DEFAULT_TIMEOUT
from barge.files import display

Call = argparse.Namespace

EXTENSIONS = {
    "parquet": ".parquet .pq .parq",
    "arrow": ".arrow .feather .ipc .arrow_file",
    "arrows": ".arrows .stream .arrow_stream",
    "csv": ".csv .txt .psv",
    "tsv": ".tsv .tab",
    "jsonl": ".jsonl .ndjson",
    "json": ".json",
    "npy": ".npy",
}
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
DELIMITED = ("csv", "tsv")
TEXT = (*DELIMITED, "jsonl", "json")

_SECONDS = {
    name: scale
    for scale, names in {
        1e-9: "ns",
        1e-6: "us",
        1e-3: "ms msec",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hour hours",
        86400: "d day days",
    }.items()
    for name in names.split()
}
_FORMATS_OF_OPTION = {
    **dict.fromkeys(["encoding", "type", "decimal", "dates"], TEXT),
    **dict.fromkeys(["delimiter", "quote", "skip", "header_rows", "footer"], DELIMITED),
    **dict.fromkeys(["null", "text", "trim", "pad", "keep_blank_rows"], DELIMITED),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        display.say(f"barge: {message}")
        self.exit(2, "Try `python -m barge.files send --help`, or `recv --help`.\n")


def _seconds(text: str) -> float | None:
    number, unit = re.findall(r"(?s)^(inf(?:inity)?|.*?) *([a-z]*)$", text.lower())[0]
    try:
        seconds = float(number) * _SECONDS[unit or "s"]
    except (ValueError, KeyError):
        seconds = math.nan
    if not seconds >= 0:
        raise argparse.ArgumentTypeError("expected a time such as 30, 500ms, 5m or inf")
    return None if math.isinf(seconds) else seconds


def _count(text: str) -> int:
    if not re.fullmatch("[0-9]{1,18}", text):
        raise argparse.ArgumentTypeError("expected a whole number")
    return int(text)


def _delimiter(text: str) -> str:
    text = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if len(text) != 1 or not text.isascii() or text in "\r\n\"'\\":
        raise argparse.ArgumentTypeError("expected one ASCII character, `tab` or `space`")
    return text


def _encoding(text: str) -> str:
    try:
        "a".encode(text)
    except (LookupError, ValueError):
        raise argparse.ArgumentTypeError(f"unknown encoding {display.quote(text)}") from None
    return text


def _column_type(text: str) -> tuple[str, str]:
    column, equals, kind = text.rpartition("=")
    if not equals:
        raise argparse.ArgumentTypeError("expected COLUMN=TYPE, as in zip=string")
    return column, kind


def _add_send_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE")
    add("--to", action="append", metavar="PEER", help="deliver to this peer; may be repeated")
    add("--name", help="the table's name; default: the file's, less its extension")
    add("--keep", type=_count, metavar="N", help="keep only the newest N versions of the name")
    add("--device", help="where the table goes: cpu or cuda:N")
    add("--dry-run", action="store_true", help="show the schema and first rows; send nothing")

    add = parser.add_argument_group("CSV, TSV and JSON").add_argument
    add("--encoding", type=_encoding, metavar="NAME", help="as in cp1252 or shift_jis")
    add("--type", type=_column_type, action="append", metavar="COLUMN=TYPE", help="as in id=string")
    add("--decimal", choices=["point", "comma"], help="the mark before a number's fraction")
    add("--dates", choices=["dmy", "mdy", "ymd"], help="the order of day, month and year")

    add = parser.add_argument_group("CSV and TSV").add_argument
    add("--quote", choices=["double", "single", "backslash", "none"], help="how fields are quoted")
    add("--skip", type=_count, metavar="N", help="the number of lines above the header")
    add("--header-rows", type=_count, metavar="N", help="0 for none; the first gives the names")
    add("--footer", type=_count, metavar="N", help="the number of rows to leave out at the end")
    add("--null", action="append", metavar="TEXT", help="read this as null; may be repeated")
    for switch, meaning in {
        "--text": "read every column without a --type as text",
        "--trim": "remove the spaces around text",
        "--pad": "fill short rows with nulls",
        "--keep-blank-rows": "read blank rows as rows of nulls",
    }.items():
        add(switch, action="store_true", default=None, help=meaning)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="python -m barge.files", allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True)
    send = commands.add_parser("send", allow_abbrev=False, help="send a file as a table")
    _add_send_options(send)
    recv = commands.add_parser("recv", allow_abbrev=False, help="move a table into a file")
    recv.add_argument("name", metavar="NAME")
    recv.add_argument("-o", "--output", dest="file", required=True, help="the file to write")
    for add in (send.add_argument, recv.add_argument):
        add("--format", choices=list(EXTENSIONS), help="default: by the file's extension")
        add("--delimiter", type=_delimiter, metavar="CHAR", help="between the fields of a CSV")
        add("--json", action="store_true", help="report in JSON")
        add("--timeout", type=_seconds, default=DEFAULT_TIMEOUT, help="as in 30, 5m or inf")
        add("--socket", metavar="PATH", help="the daemon's socket; default: $BARGE_SOCKET")
    return parser


def parse(words: list[str]) -> Call:
    """Adds the file's `format`, `compression` and `stem`. A wrong call ends the process."""
    parser = _parser()
    call = parser.parse_args(words)
    path = Path(call.file)
    call.compression = COMPRESSIONS.get(path.suffix.lower())
    inner = Path(path.stem) if call.compression else path
    call.stem, extension = inner.stem, inner.suffix.lower()
    if extension == ".barge":
        parser.error("a .barge file is for `barge` itself, and takes no format's options")
    by_extension = (kind for kind, known in EXTENSIONS.items() if extension in known.split())
    call.format = call.format or next(by_extension, None)
    if not call.format:
        parser.error(
            f"the extension of {call.file} names no format that Barge knows; "
            f"give --format with one of {', '.join(EXTENSIONS)}"
        )
    if call.compression and call.format not in TEXT:
        parser.error(f"only CSV, TSV and JSON files may be compressed as {path.suffix}")
    for option, formats in _FORMATS_OF_OPTION.items():
        if getattr(call, option, None) is not None and call.format not in formats:
            parser.error(f"--{option.replace('_', '-')} does not apply to {call.format} files")
    return call
