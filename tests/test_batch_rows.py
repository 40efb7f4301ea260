import csv
import io
import json
import random
import re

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
        (NUMBER, ["1.250", "2.500", "1.234,5"], [1250, 2500, 1234.5]),
        (NUMBER, ["3,5", "2.5", "1.2500"], [3.5, 2.5, 1.25]),
        (NUMBER, ["1.250", "0.5", "\u22122.5"], [1.25, 0.5, -2.5]),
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
        (NUMBER, 'x\n1.250\n"3,5"\n', "2: .* may be 1250 or 1.250"),
        (NUMBER, "x;id\n1.250;a\n3,5;b\n", "may be 1250 or 1.250"),
        (NUMBER, 'x\n1.250\n2.5\n"3,5"\n', "may be 1250 or 1.250"),
        (NUMBER, "x;id\n1.250;a\n3,5;b\n19,99;c\n", "may be 1250 or 1.250"),
        (NUMBER, "x;id\n1.250;a\n0.5;b\n", "may be 1250 or 1.250"),
        (NUMBER, 'x\n"1,250"\n"2,500"\n"3,5"\n', "`1,250` may be 1250 or 1.250"),
        (DATE, "x\n25.04.2026\n03/04/2026\n", "2026-04-03 or 2026-03-04"),
        (WHOLE, "x\n4.00638E+12\n", "has rounded"),
        (DATE, "x\n03/04/2026\n", "may be 2026-04-03 or 2026-03-04"),
        (DATE, "x\n13/04/2026\n04/13/2026\n03/04/2026\n", "row 4, column `x`"),
        (WHOLE, 'id,X\n"a\nb",1\n\nc,many\n', "5: row 4, column `X`"),
        (TEXT, "id,x\n1,\n", "the cell is empty"),
        (TEXT, "x,X\n1,2\n", "columns 1 and 2 are both `x`"),
        (TEXT, "id,x\n1,a,b\n2,c\n", "`b` is beyond the header"),
        (TEXT, 'x\n"a\nb\n', "row 2: a cell opens with a quote"),
        (TEXT, "x,n\na,1\nTotal,1\n", "row 3: this looks like a total"),
        (TEXT, "x;n\na;1.000,5 €\nb;2 €\nSumme;1.002,5 €\n", "this looks like a total"),
        (TEXT, "x,y,n\na,b,5\nTotal,,1\n", "this looks like a total"),
        (TEXT, "id,x,\n1,a,b,\n2,c,\n", "`b` is beyond the header"),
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


WORDS = {"word": TEXT, "language": {**TEXT, "default": "French"}}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("word,topic\ncat,pets\nword,language\nbread,food\n", ["cat", "word", "bread"]),
        (",word,topic\n0,cat,pets\n1,word,language\n", ["cat", "word"]),
        ("word;topic\ncat;a,word,language,b\ndog;pets\n", ["cat", "dog"]),
        ("word\ncat\nword, language\nbread\n", ["cat", "word, language", "bread"]),
        ("Language,Dutch,\n\nid,word,topic\n1,cat,pets\n", ["cat"]),
        ("Words, by topic, 2026\nword;topic\ncat;pets\n", ["cat"]),
        ("word,\na,\nb,check this\n", ["a", "b"]),
        ("word\na\nword; y\nb\n", ["a", "word; y", "b"]),
        ("id,word\n1,cat\n2,dog\n3,total\n", ["cat", "dog", "total"]),
    ],
)
def test_the_first_full_row_is_the_header(read, content, words):
    assert read(content, WORDS) == [{"word": word} for word in words]


@pytest.mark.parametrize(
    ("content", "row"),
    [
        ("term,topic\ncat,pets\nword,language\nbread,food\n", 3),
        ("term\ncat\nword\nbread\n", 3),
        ("word,\ncat,\nword,language\nbread,\n", 3),
        ("Word,,\nid,term,topic\n1,cat,pets\n", 1),
        ("Word\nterm;topic\ncat;word\n", 1),
        ("id,word\n1,cat,dog\n", 1),
    ],
)
def test_a_header_in_doubt_is_refused_with_both_readings(read, content, row):
    with pytest.raises(
        Invalid, match=f"row {row}: this may be the header, or not.*If it is.*if not"
    ):
        read(content, WORDS)


def with_default(name):
    return {"key": TEXT, name: {**NUMBER, "default": 1}}


@pytest.mark.parametrize(
    ("name", "heading"),
    [
        ("amount", "Amount (EUR)"),
        ("amount", "Amount in EUR"),
        ("amount", "amount [€] net"),
        ("amount", "Total amount"),
        ("amount", "amountEUR"),
        ("amount", "TOTALAMOUNT"),
        ("amount", "amounts"),
        ("amount", "Amuont (EUR)"),
        ("amount", "Amt"),
        ("amount_eur", "Amount"),
        ("unit_price", "Price per unit"),
        ("quantity", "Quantities"),
        ("pets", "pet"),
    ],
)
def test_a_heading_that_may_be_an_inputs_is_refused(read, name, heading):
    for content in (f"key,{heading}\na,250\n", json.dumps({"key": "a", heading: 250})):
        for shared in ({}, {name: 2}):
            with pytest.raises(Invalid, match=f"1: row 1, column .* may be the input `{name}`, or"):
                read(content, with_default(name), shared=shared)


@pytest.mark.parametrize(
    ("name", "heading"),
    [
        ("count", "country"),
        ("country", "count"),
        ("count", "discount"),
        ("amount", "account"),
        ("rate", "date"),
        ("tone", "note"),
        ("unit_price", "unit_weight"),
        ("count", "#"),
    ],
)
def test_another_word_is_another_column(read, name, heading):
    assert read(f"key,{heading}\na,250\n", with_default(name)) == [{"key": "a"}]


def test_case_and_signs_do_not_hide_an_input(read):
    for content in ("key,amount [€]\na,250\n", '{"Key": "a", "amount [€]": 250}'):
        assert read(content, with_default("amount")) == [{"key": "a", "amount": 250}]


def test_a_heading_beside_the_inputs_own_is_another_column(read):
    declared = with_default("amount")
    assert read("key,Amount paid,amount\na,250,\n", declared) == [{"key": "a"}]
    lines = '{"key": "a", "amount_paid": 5}\n{"key": "b", "_key": 0, "amount_paid": 5, "amount": 7}'
    assert read(lines, declared) == [{"key": "a"}, {"key": "b", "amount": 7}]


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("x,n\na,10\nb,20\nSubtotal,30\nc,5\nSub-total,5\nGrand total:,35\nBy Ann\n", [4, 6, 7]),
        ("x,n\na,10\nb,20\nTotal EMEA,30\nc,5\nAPAC Total,5\nd,1\n", [4, 6]),
        ("x,n\na,10\nb,20\nTotal for all regions,30\n", [4]),
        ("x;n\na;1.000,5 €\nb;2 €\nzwischensumme;1.002,5 €\nc;1 €\n", [4]),
        ("n,x,unit\n10,a,EUR\n20,b,EUR\n30,Total,EUR\n", [4]),
        ("x,n\nTotal EMEA,30\na,10\nb,20\n", [2]),
        ("x,n\na,10\nb,20\nTotal,99\n", [4]),
        ("x,area,n\na,EU,1\nb,US,2\nc,EU,4\nTotal US,,2\nTotal EU,,5\n", [5, 6]),
        ("x\na\nb\nTotal: 2\n", [4]),
        ("x,n\na,10\nb,20\nTotal amount due this month,30\n", [4]),
        ("n,x\n25,a\n25,Total EMEA\n", [3]),
        ("x,n\na,10\nTotal EMEA,=SUM(B2:B2)\n", [3]),
        ("x,n\nmean,2\nsum,3\n", [3]),
        ("x,year\nAlien,1979\nTotal Recall,1990\n", [3]),
        ("x,country,n\nShell,UK,100\nTotal,France,80\n", [3]),
        ("name,x\na,10\nb,20\n,30\n", [4]),
        ('{"x": "a", "n": 1}\n{"x": "b", "n": 2}\n{"x": "Total", "n": 3}\n', [3]),
    ],
)
def test_totals_are_refused_wherever_they_stand(read, content, rows):
    with pytest.raises(Invalid) as refusal:
        read(content, {"x": TEXT})
    found = re.findall(r"row (\d+): this looks like a total.*not_a_total", str(refusal.value))
    assert list(map(int, found)) == rows


@pytest.mark.parametrize(
    "content",
    [
        "id,x,stars\n1,Fine,2\n2,Good,3\n3,Total waste of money,5\n",
        "x,stars,lang\nBad,1,en\nTotal rubbish,1,\n",
        "id,x\n1,Alien\n2,Heat\n3,Total Recall\n",
        "x,n\n=A1+A2,1\n=SUM(A1:A2),1\n",
        "x,country\nShell,UK\nTotal,France\n",
        "x,price\nGood,50\nFine,20\nTotal waste of money,=NOW()\nTotal rubbish,35\n",
        "x,lang\ncat,en\ntotal,\n",
        "x,price\nGood,50\nTotal waste of money,50\n",
        "x,n,Not a total\nShell,80,\nTotal,80,yes\n",
    ],
)
def test_data_that_resembles_a_total_is_read(read, content):
    rows = read(content, {"x": TEXT})
    assert rows == [{"x": row["x"]} for row in csv.DictReader(io.StringIO(content))]


def test_a_json_line_can_be_marked_as_no_total(read):
    lines = '{"x": "Shell", "n": 80}\n{"x": "Total", "n": 80, "not_a_total": true}\n'
    assert read(lines, {"x": TEXT}) == [{"x": "Shell"}, {"x": "Total"}]


def test_a_row_keeps_its_own_inputs_apart_from_the_shared(tmp_path):
    (tmp_path / "rows.csv").write_text("id,word\n1,cat\n")
    shared = {"word": "dog", "language": "Dutch"}
    [row] = read_rows(str(tmp_path / "rows.csv"), WORDS, shared).rows
    assert row == (2, {"word": "cat"}, {"id": "1", "word": "cat"}, shared)
    assert row.inputs == {"word": "cat", "language": "Dutch"}


def test_1_250_beside_0_5_has_a_decimal_point(read):
    assert read("x\n1.250\n0.5\n", {"x": NUMBER}) == [{"x": 1.25}, {"x": 0.5}]


def test_a_whole_number_in_json_is_an_integer(read):
    assert repr(read('{"x": 2.0}', {"x": WHOLE})) == "[{'x': 2}]"


def test_a_whole_number_with_an_exponent_gains_no_fraction(read):
    assert repr(read("x\n1.25E+03\n", {"x": NUMBER})) == "[{'x': 1250}]"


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
