"""CSV, TSV and JSON as people save them: the clean file's table, or a message that says why not."""

import codecs
import datetime as dt
import gzip
import random
import shlex
import tempfile
from decimal import Decimal

import pyarrow as pa
import pytest

import barge
from barge.files import arguments, blocks, csv_read, json_read, text, text_write

CLEAN = (
    "id,city,zip,fare,day,paid\n"
    "1,Zürich,01234,7.5,2024-01-15,true\n"
    "2,Köln,50667,1234.25,2024-02-03,false\n"
    "3,,00501,,2024-12-31,true\n"
)
TRIPS = pa.table(
    {
        "id": [1, 2, 3],
        "city": ["Zürich", "Köln", None],
        "zip": ["01234", "50667", "00501"],
        "fare": [7.5, 1234.25, None],
        "day": [dt.date(2024, 1, 15), dt.date(2024, 2, 3), dt.date(2024, 12, 31)],
        "paid": [True, False, True],
    }
)
SEMICOLONS = CLEAN.replace(",", ";")
HEADER, *ROWS = CLEAN.splitlines(keepends=True)


@pytest.fixture(params=["one block", "many blocks"])
def read(tmp_path, request, monkeypatch):
    """read(content, "--option ...") gives the table that `barge send` would send."""

    def read_file(content, options="", name="t.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        call = arguments.parse(["send", str(path), *shlex.split(options)])
        if request.param == "many blocks":
            monkeypatch.setattr(text, "BLOCK", len(content) // 9 + 1)
            monkeypatch.setattr(blocks, "_IN_MEMORY", 1)
        parts = (json_read if "json" in call.format else csv_read).read(call)
        return pa.concat_tables(table for table, _ in parts)

    return read_file


@pytest.fixture
def written(tmp_path):
    """written(table, name) gives the bytes that `barge recv -o name` would write."""

    def write_file(table, name):
        call = arguments.parse(["recv", "t", "-o", str(tmp_path / name)])
        write = text_write.write_json if "json" in call.format else text_write.write_csv
        with open(call.file, "wb") as file:
            write(barge.pack(table), file, call)
        return (tmp_path / name).read_bytes()

    return write_file


def with_days(*days):
    pairs = zip(ROWS, days, strict=True)
    return HEADER + "".join(row.replace(row.split(",")[4], day) for row, day in pairs)


SAVED = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "Excel's hint": "sep=;\n" + SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "German thousands": SEMICOLONS.replace(".", ",").replace("1234,", "1.234,"),
    "English thousands": CLEAN.replace("1234.25", '"1,234.25"'),
    "BOM": codecs.BOM_UTF8 + CLEAN.encode(),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-be"),
    "UTF-32": CLEAN.encode("utf-32"),
    "UTF-32 without a mark": CLEAN.encode("utf-32-le"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "DOS end mark": CLEAN + "\x1a",
    "title": "Trips of 2024\n\n" + CLEAN,
    "padded title": "Trips of 2024,,,,,\n,,,,,\n" + CLEAN,
    "details": "Exported by,Barge\nOn,2024-01-01\n\n" + CLEAN,
    "comment": "# made by a script\n" + CLEAN,
    "blank rows": "\n".join([HEADER, *ROWS]) + "\n",
    "rows of delimiters": ",,,,,\n".join([HEADER, *ROWS, ""]),
    "delimiter ends each row": CLEAN.replace("\n", ",\n"),
    "spaces after delimiters": CLEAN.replace(",", ", "),
    "NA": CLEAN.replace("00501,,", "00501,NA,"),
    "capitals": CLEAN.replace("true", "TRUE").replace("false", "FALSE"),
    "day first": with_days("15.01.2024", "03.02.2024", "31.12.2024"),
    "month first": with_days("1/15/2024", "2/3/2024", "12/31/2024"),
    "month names": with_days("15-Jan-24", "3 Feb 2024", '"December 31, 2024"'),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_saved_form_gives_the_clean_table(read, form):
    assert read(SAVED[form]).equals(TRIPS)


# The file, what the message says, the option that it offers, and the columns that result.
AMBIGUOUS = [
    ("a,b\nZürich,1\n".encode("cp1252"), "line 2", "--encoding cp1252", [["Zürich"], [1]]),
    ("a,b\nМосква,1\n".encode("cp1251"), "line 2", "--encoding cp1251", [["Москва"], [1]]),
    ("a;b\n1.234;x\n", '"1.234"', "--decimal comma", [[1234], ["x"]]),
    ("a;b\n1,234;x\n", '"1,234"', "--decimal point", [[1234], ["x"]]),
    ('a,b\n"1,5",x\n', '"1,5"', "--decimal comma", [[1.5], ["x"]]),
    ("a,b\n01/02/2024,x\n", "2024-02-01", "--dates dmy", [[dt.date(2024, 2, 1)], ["x"]]),
    ("1,2\n3,4\n", "line 1", "--header-rows 0", [[1, 3], [2, 4]]),
    ("a,b\nx,1\ny,2\nTotal,3\n", "line 4", "--footer 1", [["x", "y"], [1, 2]]),
    ("a,b,c\n1,2,3\n4,5\n", "line 3", "--pad", [[1, 4], [2, 5], [3, None]]),
    ('a,b\n"5 in,1\nx,2\n', "line 2", "--quote none", [['"5 in', "x"], [1, 2]]),
    ("a,b\n'x',1\n'y',2\n", "single quotes", "--quote single", [["x", "y"], [1, 2]]),
    ("a;b,c\nx;y,z\n", "delimiter", "--delimiter ';'", [["x"], ["y,z"]]),
    ("a,b\nkg,m\n1,2\n3,4\n", "line 2", "--header-rows 2", [[1, 3], [2, 4]]),
    ("a\n1\n2\n3x\n", '"3x"', "--type a=string", [["1", "2", "3x"]]),
    ("Title\na,b\nx,y\n", "title", "--skip 1", [["x"], ["y"]]),
    ("a\n2024-02-30\n", "line 2", "--type a=string", [["2024-02-30"]]),
    ("a\n1e999\n", "range", "--type a=string", [["1e999"]]),
]


@pytest.mark.parametrize(("content", "cause", "option", "columns"), AMBIGUOUS)
def test_an_ambiguity_is_named_and_its_option_settles_it(read, content, cause, option, columns):
    with pytest.raises(barge.InvalidInput) as refusal:
        read(content)
    assert cause in str(refusal.value)
    assert option in str(refusal.value)
    assert list(read(content, option).to_pydict().values()) == columns


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["007", "12"], ["007", "12"]),
        (["+4712345678", "+4787654321"], ["+4712345678", "+4787654321"]),
        (["NA", "NO", "SE"], ["NA", "NO", "SE"]),
        (["9007199254740993", "1"], [9007199254740993, 1]),
        (["18446744073709551615", "1"], [2**64 - 1, 1]),
        (["1" * 30, "-1"], [Decimal("1" * 30), Decimal(-1)]),
        (["1" * 50, "1"], ["1" * 50, "1"]),
        (["0.12345678901234567891", "1"], [Decimal("0.12345678901234567891"), Decimal(1)]),
        (["1e3", "-inf"], [1000.0, float("-inf")]),
        (['""', "x"], ["", "x"]),
        (['"two\nlines"', '"a ""b"""'], ["two\nlines", 'a "b"']),
        ([r'"a \"b\" c"', "x"], ['a "b" c', "x"]),
        (["08:30:00"], [dt.time(8, 30)]),
        (["1/15/2024 12:05 AM"], [dt.datetime(2024, 1, 15, 0, 5)]),
        (["Jan 15 2024 3:05:09.25pm"], [dt.datetime(2024, 1, 15, 15, 5, 9, 250000)]),
        (["15.01.2024 8:30 utc"], [dt.datetime(2024, 1, 15, 8, 30, tzinfo=dt.UTC)]),
        (["2024-01-15T08:30:00+02:00"], [dt.datetime(2024, 1, 15, 6, 30, tzinfo=dt.UTC)]),
    ],
)
def test_no_value_is_changed(read, cells, expected):
    table = read("a,b\n" + "".join(f"{cell},x\n" for cell in cells))
    assert repr(table["a"].to_pylist()) == repr(pa.array(expected, table["a"].type).to_pylist())
    assert [type(value) for value in table["a"].to_pylist()] == [*map(type, expected)]


@pytest.mark.parametrize(
    ("content", "noted"),
    [
        ("Trips\n\n" + CLEAN, "the header is on line 3"),
        ("a,b\n1,2\n,\n3,4\n", "--keep-blank-rows"),
        ('"a","b"\n"1",""\n"2","x"\n', "--null="),
        ("a\tb\n1.250\tx\n", "--decimal comma"),
        ("a,b\n31/12/50,x\n", "2050-12-31"),
        ("a,b\n1, x\n", "--trim"),
        ("a\n1\n2\nx\ny\n", "the column is text"),
    ],
)
def test_a_choice_that_may_surprise_is_noted(read, capsys, content, noted):
    read(CLEAN)
    assert capsys.readouterr().err == ""
    read(content)
    assert noted in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a\r\nb\r\nKöln\r\n".encode("cp1252"), "line 3 is not UTF-8 .invalid start byte"),
        (b"\xef\xbb\xbfa\nb\nK\xf6ln\n", "line 3 is not UTF-8 .invalid start byte"),
        ("a\nb\n".encode("utf-16") + b"c", "line 3 is not UTF-16 .truncated data"),
        ("Город,id\nОмск,1\n".encode("utf-16-le"), "NUL"),
    ],
    ids=[
        "cp1252",
        "cp1252 after a mark",
        "cut UTF-16",
        "UTF-16 with neither a mark nor ASCII first",
    ],
)
def test_text_that_does_not_decode_names_the_cause_and_the_option(read, content, cause):
    with pytest.raises(barge.InvalidInput, match=f"{cause}.*--encoding"):
        read(content)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-32-be"])
def test_a_mark_is_no_part_of_a_name_under_a_given_encoding(read, encoding):
    assert read(f"\ufeff{CLEAN}".encode(encoding), f"--encoding {encoding}").equals(TRIPS)


def test_blank_rows_and_a_footer_need_no_pass_over_the_rows_in_python(read, monkeypatch, capsys):
    monkeypatch.delattr(csv_read._Body, "_evened")
    saved = ",,,,,\r\n".join([HEADER, *ROWS]) + "\nTotal,,,1241.75,,\n,,,,,\n"
    assert read(saved, "--footer 1").equals(TRIPS)
    assert "left out 5 blank rows" in capsys.readouterr().err


def test_quoted_blanks_can_be_read_as_nulls(read):
    quoted = "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines())
    assert read(quoted, "--null=").equals(TRIPS)


@pytest.mark.parametrize("row", [0, 1023, 1024, 9215, 9216, 9999])
def test_a_search_by_slices_sees_every_row(row):
    cells = [None, "1"] * 5000
    cells[row] = "é"
    column = pa.chunked_array([cells[:5000], [], cells[5000:]], pa.string())
    assert text.any_match(column, "é") and text.may_hold(column, "xé")
    assert not text.all_match(column, "1")
    assert text.all_match(column, "1|é") and not text.may_hold(column, "x")


def test_the_last_row_of_a_long_file_has_a_say(read):
    rows = "a,b\n" + "1,2\n" * 50_000
    assert read(rows + "007,2.5\n").slice(50_000).to_pylist() == [{"a": "007", "b": 2.5}]
    with pytest.raises(barge.InvalidInput, match=r'line 50002, column "b": "oops"'):
        read(rows + "1,oops\n")


@pytest.mark.parametrize(
    ("early", "late", "kind"),
    [
        ("1", "2.5", pa.float64()),
        ("1", str(2**63), pa.uint64()),
        ("0.5", "0.12345678901234567891", pa.decimal128(38, 20)),
        ("", "true", pa.bool_()),
        ("2024-01-15", "2024-01-15 08:30:00.123456789", pa.timestamp("ns")),
    ],
)
def test_a_late_value_gives_every_block_its_type(read, early, late, kind):
    assert read("a,b\n" + f"{early},x\n" * 40 + f"{late},x\n")["a"].type == kind


def test_a_late_value_settles_the_early_ones(read):
    table = read("n;day\n" + "1.250;01/02/2024\n" * 40 + "0,5;12/31/2024\n")
    assert table.slice(0, 1).to_pylist() == [{"n": 1250.0, "day": dt.date(2024, 1, 2)}]


def test_rows_and_footers_may_span_blocks(read):
    long = "line,\r\n" * 50
    content = f'a,b\n1,"{long}"\n2,\ufeffx\n3, "y" ,z\n' + "note\n\n" * 30
    assert read(content, "--pad --footer 30").to_pydict() == {
        "a": [1, 2, 3],
        "b": [long, "\ufeffx", "y"],
        "column3": [None, None, "z"],
    }
    assert read("a\n" + "\ufeffx\n" * 30)["a"].to_pylist() == ["\ufeffx"] * 30
    assert read('"\n' * 600 + CLEAN, "--skip 600").equals(TRIPS)


@pytest.mark.parametrize("form", ["{}\n", "[{}]"])
def test_late_json_widens_the_early_rows(read, form):
    rows = ['{"n": 1, "s": {"x": []}}'] * 40 + ['{"n": 0.5, "s": {"x": [1], "y": "é"}, "z": true}']
    table = read(form.format((",\n" if "[" in form else "\n").join(rows)), name="t.json")
    assert repr(table.take([0, 40]).to_pylist()) == repr(
        [
            {"n": 1.0, "s": {"x": [], "y": None}, "z": None},
            {"n": 0.5, "s": {"x": [1], "y": "é"}, "z": True},
        ]
    )


def test_a_temporary_file_that_cannot_be_written_is_named(read, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    monkeypatch.setattr(blocks, "_IN_MEMORY", 1)
    with pytest.raises(OSError, match=r"temporary file in .*absent.*TMPDIR"):
        read(CLEAN)


def test_options_give_types(read):
    options = "--type id=uint8 --type 'fare=decimal(8,2)' --type zip=int32 --text --null Köln"
    assert read(CLEAN, options).slice(1, 1).to_pylist() == [
        {
            "id": 2,
            "city": None,
            "zip": 50667,
            "fare": Decimal("1234.25"),
            "day": "2024-02-03",
            "paid": "false",
        }
    ]
    for option, cause in {
        "--type fare=int64": '"7.5" is no valid int64',
        "--type zip=int8": "line 2",
        "--type fair=string": 'no column is called "fair"',
        "--type fare=money": 'unknown type "money"',
    }.items():
        with pytest.raises(barge.InvalidInput, match=cause):
            read(CLEAN, option)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"PK\x03\x04...", "Excel"),
        (gzip.compress(b"a\n1\n"), r"add \.gz"),
        (b"```csv\nword\nx\n```\n", "Markdown"),
    ],
    ids=["empty", "xlsx", "gzip", "fenced"],
)
def test_what_is_no_text_is_named(read, content, cause):
    with pytest.raises(barge.InvalidInput, match=cause):
        read(content)


LINES = '{"id": 1, "day": "2024-01-15", "pos": {"x": [1.5]}}\n{"id": 2, "pos": null}\n'
EVENTS = pa.table({"id": [1, 2], "day": ["2024-01-15", None], "pos": [{"x": [1.5]}, None]})


@pytest.mark.parametrize(
    "content",
    [
        LINES,
        LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        LINES.encode("utf-16"),
        LINES.replace(", ", ",\n  "),
        "[" + LINES.strip().replace("\n", ",\n") + "]",
    ],
    ids=["clean", "BOM and blank lines", "UTF-16", "indented", "one array"],
)
def test_json_in_any_form(read, content):
    assert read(content, name="t.jsonl").equals(EVENTS)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"a": 1}\n{"a": "x"}\n', 'line 2, column "a"'),
        ('{"a": 1.5}\n{"a": 9007199254740993}\n', "line 2.*rounded"),
        ('{"a": 1, "a": 2}\n', "twice"),
        ('{"a": 1}\n{"a": 2', "line 2"),
        ('{"a": 1}\nnull\n', "line 2: a row must be an object"),
        ('[{"a": 1}', "must end with"),
        ('{"a": 1e999}\n', "range"),
        ('{"a":' * 100 + "1" + "}" * 100, "nested"),
    ],
    ids=lambda text: text[:30],
)
def test_json_that_is_no_table_is_named(read, content, cause):
    with pytest.raises(barge.InvalidInput, match=cause):
        read(content, name="t.jsonl")


def test_json_keeps_every_digit(read):
    table = read('{"a": 18446744073709551615, "b": 9007199254740993}\n', name="t.jsonl")
    assert table.to_pylist() == [{"a": 2**64 - 1, "b": 2**53 + 1}]


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.csv.gz", "t.csv.zst"])
def test_csv_is_read_back_as_it_was_written(read, written, name):
    assert read(written(TRIPS, name), name=name).equals(TRIPS)


@pytest.mark.parametrize("name", ["t.jsonl", "t.json", "t.jsonl.bz2"])
def test_json_is_read_back_as_it_was_written(read, written, name):
    assert read(written(EVENTS, name), name=name).equals(EVENTS)


def test_nested_values_are_written_as_json(written):
    runs = pa.RunEndEncodedArray.from_arrays([2, 3], ["a", None])
    table = {
        "map": pa.MapArray.from_arrays([0, 1, None, 3], pa.array([7, 8, 9]), runs),
        "views": pa.ListViewArray.from_arrays([1, 0, 0], [1, 0, 2], pa.array([True, None])),
    }
    assert written(table, "t.jsonl").decode().splitlines() == [
        '{"map":[{"key":7,"value":"a"}],"views":[null]}',
        '{"map":[{"key":8,"value":"a"},{"key":9,"value":null}],"views":[]}',
        '{"map":null,"views":[true,null]}',
    ]


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.jsonl"])
def test_awkward_text_survives_writing_and_reading(read, written, name):
    for seed in range(25):
        rng = random.Random(seed)
        words = ["".join(rng.choices("ab,;|\t\"'\\ \r\n#é", k=rng.randrange(6))) for _ in range(8)]
        floats = [rng.choice([1.0, 1e300, 1e-7, rng.random()]) for _ in words]
        table = pa.table({"word": [*words, "x", None], "number": [*floats, None, 0.5]})
        assert read(written(table, name), name=name).equals(table), seed


@pytest.mark.parametrize(
    ("name", "values", "what"),
    [("t.csv", [[1]], "list"), ("t.csv", [b"\xff"], "binary"), ("t.jsonl", [float("nan")], "NaN")],
)
def test_what_text_cannot_hold_is_refused(written, name, values, what):
    with pytest.raises(barge.Unsupported, match=f'column "a".*{what}'):
        written(pa.table({"a": values}), name)
