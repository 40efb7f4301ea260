import csv
import io
import random

import pytest
from support.batches import out

from flowengine.batch.rows import read_rows
from flowengine.errors import Invalid

TEXT, NUMBER, WHOLE = {"type": "string"}, {"type": "number"}, {"type": "integer"}
DATE = {"type": "string", "format": "date"}
INPUTS = {"home_town": TEXT, "price": NUMBER, "pets": {"type": "boolean", "default": False}}
CLEAN = 'home_town,price,pets\nZürich,1234.5,true\n"Denver, CO",7,\n'
EXPECTED = [
    {"home_town": "Zürich", "price": 1234.5, "pets": True},
    {"home_town": "Denver, CO", "price": 7},
]


@pytest.fixture
def read(tmp_path):
    def read(content, declared=INPUTS, name="rows.csv", shared=None):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return [row.inputs for row in read_rows(str(tmp_path / name), declared, shared or {}).rows]

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        "home_town\tprice\tpets\rZürich\t1234.5\tTRUE\rDenver, CO\t7\r".encode("utf-16"),
        "Home Town;PRICE;Pets\nZürich;1.234,5;WAHR\n;;\nDenver, CO;7;\n\n",
        "sep=|\nhome-town|price|pets\nZürich|1 234,5|yes\nDenver, CO|7|\n",
        'Price,,\n"Made, today",,\n\n' + CLEAN,
        ',id, pets , home_town, price,\n,1, 1 , Zürich , "1,234.5",\n,2,, "Denver, CO", 7,\n',
        CLEAN.replace('"Denver', 'home_town,price,pets\n"Denver'),
        '{"home_town":"Zürich","price":1234.5,"pets":true,"id":1}\n\n'
        '{"home_town":"Denver, CO","price":7}',
    ],
)
def test_a_file_as_people_save_it_gives_the_same_rows(read, content):
    assert read(content) == EXPECTED


@pytest.mark.parametrize(
    ("schema", "cells", "values"),
    [
        (TEXT, ["007", "TRUE", "1,5", "{{ 1 }}"], ["007", "TRUE", "1,5", "{{ 1 }}"]),
        (NUMBER, ["1,250", "0,5"], [1.25, 0.5]),
        (NUMBER, ["1.250", "0.5", "\u22122"], [1.25, 0.5, -2]),
        (WHOLE, ["1.250", "12", "3,0"], [1250, 12, 3]),
        (WHOLE, ["1.2E+01", "4E+00"], [12, 4]),
        (DATE, ["03/04/2026", "25/04/2026"], ["2026-04-03", "2026-04-25"]),
        (DATE, ["3/4/2026", "4/25/2026 0:00"], ["2026-03-04", "2026-04-25"]),
        (DATE, ["2026/3/4", "4-Mar-2026", "March 4, 2026"], ["2026-03-04"] * 3),
        ({"enum": ["Tent", "Hotel"]}, ["tent", "HOTEL"], ["Tent", "Hotel"]),
        ({"type": ["integer", "null"]}, ["", "2"], [None, 2]),
        ({"type": "array"}, ["[1, 2]"], [[1, 2]]),
    ],
)
def test_a_cell_is_typed_by_its_input(read, schema, cells, values):
    content = "id;x\n" + "".join(f"1;{cell}\n" for cell in cells)
    assert read(content, {"x": schema}) == [{"x": value} for value in values]


@pytest.mark.parametrize(
    ("schema", "content", "message"),
    [
        (NUMBER, "x;id\n1.250;1\n", "2: row 2, column `x`: `1.250` may be 1250 or 1.250"),
        (NUMBER, 'x\n"1,250"\n', "may be 1250 or 1.250"),
        (WHOLE, "x\n4.00638E+12\n", "has rounded"),
        (DATE, "x\n03/04/2026\n", "may be 2026-04-03 or 2026-03-04"),
        (DATE, "x\n13/04/2026\n04/13/2026\n03/04/2026\n", "row 4, column `x`"),
        (WHOLE, 'id,X\n"a\nb",1\n\nc,many\n', "5: row 4, column `X`"),
        (TEXT, "id,x\n1,\n", "the cell is empty"),
        (TEXT, "x,X\n1,2\n", "columns 1 and 2 are both `x`"),
        (TEXT, "id,x\n1,a,b\n", "`b` is beyond the header"),
        (TEXT, 'x\n"a\nb\n', "row 2: a cell opens with a quote"),
        (TEXT, "x,n\na,1\nTotal,1\n", "row 3: this looks like a total"),
        (TEXT, "x;n\na;1.000,5 €\nb;2 €\nSumme;1.002,5 €\n", "this looks like a total"),
        (TEXT, "x,y,n\na,b,5\nTotal,,1\n", "this looks like a total"),
        (TEXT, "id,x,\n1,a,b,\n", "`b` is beyond the header"),
        (TEXT, "Oslo\nRome\n", "no column is named after an input"),
        (TEXT, "x\n", "has no rows"),
        (TEXT, "x\nZürich\n".encode("cp1252"), "line 2 is not UTF-8"),
        (TEXT, '{"x": "a"}\n{"x": 1}\n{"x"\n', "(?s)row 2, column `x`.*row 3: it is not JSON"),
        (TEXT, '{"x": "a", "x": "b"}\n', "`x` is there twice"),
        (TEXT, '[{"x": "a"}]', "one JSON list"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(read, schema, content, message):
    with pytest.raises(Invalid, match=message):
        read(content, {"x": schema})


def test_a_misspelt_column_does_not_fall_back_to_the_default(read):
    with pytest.raises(Invalid, match=r"column `pet`.*did you mean `pets`"):
        read(CLEAN.replace("pets", "pet"))


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ("x,n\nmean,2\nsum,3\n", ["mean", "sum"]),
        ("x,country\na,NO\n", ["a"]),
        ("x,\na,\nb,check this\n", ["a", "b"]),
        ("x\na\nx; y\nb\n", ["a", "x; y", "b"]),
    ],
)
def test_rows_that_only_resemble_a_slip_are_read(read, content, values):
    declared = {"x": TEXT, "count": {**WHOLE, "default": 1}}
    assert read(content, declared) == [{"x": value} for value in values]


def test_a_whole_number_in_json_is_an_integer(read):
    assert repr(read('{"x": 2.0}', {"x": WHOLE})) == "[{'x': 2}]"


def test_commas_in_the_prose_of_a_single_column_split_nothing(read):
    assert read("x\nDenver, CO\nOslo\n", {"x": TEXT}) == [{"x": "Denver, CO"}, {"x": "Oslo"}]


def test_any_text_survives_any_separator(read):
    chance, alphabet = random.Random(7), ',;|" é\t\n'
    for _ in range(100):
        cells = ["<" + "".join(chance.choices(alphabet, k=6)) + ">" for _ in range(4)]
        rows, file = [cells[:2], cells[2:]], io.StringIO()
        csv.writer(file, delimiter=chance.choice(",;|\t")).writerows([["a", "b"], *rows])
        assert read(file.getvalue(), {"a": TEXT, "b": TEXT}) == [{"a": a, "b": b} for a, b in rows]


def test_every_row_is_checked_before_the_first_call(flow, api):
    flow.write("""
        inputs: {n: {type: integer}, tone: {type: string}}
        prompt: "{{ inputs.n }} {{ inputs.tone }}"
    """)
    command = ("batch", "w.yaml", "rows.csv", "-o", "out.jsonl")
    flow.write("n,tone\n1,dry\ntwo,\n3,\n", "rows.csv")
    message = flow(*command, exit=2).stderr
    assert "rows.csv:3: row 3, column `n`" in message and "row 4, column `tone`" in message
    assert api.calls == 0
    flow.write("n,tone\n1,dry\n2,\n", "rows.csv")
    flow(*command, "-i", "tone=warm")
    assert [flow.events(result)[0]["inputs"]["tone"] for result in out(flow)] == ["dry", "warm"]


@pytest.mark.parametrize("separator", ",;\t")
def test_a_stray_quote_under_the_header_is_blamed_on_its_own_row(read, separator):
    with pytest.raises(Invalid, match="row 2: a cell opens with a quote"):
        read('id,review\n1,"Great" they said\n'.replace(",", separator), {"review": TEXT})
