import re
from zipfile import ZipFile

import numpy as np
import pytest
from openpyxl import Workbook

import markovdce as md

MATRIX = np.array([[0.5, 0.25, 0.25], [0.1, 0.9, 0], [0, 0.4, 0.6]])
UNLABELLED = "0.5,0.25,0.25\n0.1,0.9,0\n0,0.4,0.6\n"
LABELLED = "from,a,b,c\na,0.5,0.25,0.25\nb,0.1,0.9,0\nc,0,0.4,0.6\n"


def has_matrix(chain, matrix=MATRIX):
    return chain.matrix.toarray() == pytest.approx(np.array(matrix), abs=1e-15)


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        (UNLABELLED, (0, 1, 2)),
        ("a,b,c\n" + UNLABELLED, "abc"),
        ("# a,b,c\n" + UNLABELLED, "abc"),
        ("10,20,30\n" + UNLABELLED, (10, 20, 30)),
        (LABELLED, "abc"),
        (LABELLED.removeprefix("from"), "abc"),
        (LABELLED.removeprefix("from,"), "abc"),
        (LABELLED.removeprefix("from,a,b,c"), "abc"),
        (",c,a,b\na,0.25,0.5,0.25\nb,0,0.1,0.9\nc,0.6,0,0.4", "abc"),
        (",3,1,2\n1,0.25,0.5,0.25\n2,0,0.1,0.9\n3,0.6,0,0.4", (1, 2, 3)),
        (",1,2,D\n1,0.5,0.25,0.25\n2,0.1,0.9,0\nD,0,0.4,0.6", "12D"),
        (",a,b,c\n0,0.5,0.25,0.25\n1,0.1,0.9,0\n2,0,0.4,0.6", "abc"),
        ("1,0.5,0.25,0.25\n2,0.1,0.9,0\n3,0,0.4,0.6", (1, 2, 3)),
        (LABELLED.replace(",", "\t"), "abc"),
        (LABELLED.replace(",", "|"), "abc"),
        ("c,b,from,a\n0.25,0.25,a,0.5\n0,0.9,b,0.1\n0.6,0.4,c,0", "abc"),
        (LABELLED.replace(",", "   "), "abc"),
        (LABELLED.replace(",", ", "), "abc"),
        (LABELLED.replace("\n", ",\r\n"), "abc"),
        (LABELLED.replace(",", ";").replace(".", ","), "abc"),
        (UNLABELLED.replace(",", ";").replace(".", ","), (0, 1, 2)),
        ('"0,5","0,25","0,25"\n"0,1","0,9",0\n0,"0,4","0,6"', (0, 1, 2)),
        ("Transitions, 1991\n\n" + LABELLED.replace("\nb", "\n,,,\nb") + "\nSource: survey, 2020", "abc"),
        ("> P\n     [,1] [,2] [,3]\n[1,]  0.5 0.25 0.25\n[2,]  0.1 0.90 0.00\n[3,]  0.0 0.40 0.60", (1, 2, 3)),
        ("       a    b    c\n[1,]  0.5 0.25 0.25\n[2,]  0.1 0.90 0.00\n[3,]  0.0 0.40 0.60", "abc"),
        ("  [,1] [,2]\n[1,] .5 .25\n[2,] .1 .9\n[3,] 0 .4\n  [,3]\n[1,] .25\n[2,] 0\n[3,] .6", (1, 2, 3)),
        ("1/2,1/4,1/4\n1/10,9/10,0\n0,2/5,3/5", (0, 1, 2)),
    ],
)
def test_read_csv_accepts_layout(load_text, text, labels):
    chain = load_text("m.csv", text)
    assert has_matrix(chain)
    assert chain.variables["state"] == tuple(labels)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("label", ["été", "°C", "€", "NFκB"])
def test_read_csv_detects_encoding(load_text, encoding, label):
    chain = load_text("m.tsv", f"\t{label}\tb\n{label}\t0.5\t0.5\nb\t0.25\t0.75\n".encode(encoding))
    assert chain.variables["state"] == (label, "b")


@pytest.mark.parametrize("label", ["été", "°C", "€"])
def test_read_csv_notes_windows_1252(load_text, label):
    with pytest.warns(md.Note, match=f"Windows-1252.*'{label}'.*encoding="):
        chain = load_text("m.csv", f",{label},b\n{label},0.5,0.5\nb,0.25,0.75\n".encode("cp1252"))
    assert chain.variables["state"] == (label, "b")


def test_read_xlsx_rejects_uncalculated_formulas(tmp_path):
    path, book = tmp_path / "q.xlsx", Workbook()
    for row in [["=-B1", 1], [1, "=-A2"]]:
        book.active.append(row)
    book.save(path)
    with pytest.raises(md.InputError, match="cell A1 was never calculated"):
        md.load(path)

    # XlsxWriter saves 0 for each formula. A spreadsheet program saves the value beside each formula.
    with ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}

    def save_formula_values(value):
        with ZipFile(path, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, re.sub(rb"</f><v ?/>|</f><v></v>", b"</f><v>%d</v>" % value, content))

    save_formula_values(0)
    with pytest.raises(md.InputError, match="cell A1 was never calculated"):
        md.load(path)
    save_formula_values(-1)
    assert md.load(path).generator.toarray().tolist() == [[-1, 1], [1, -1]]


def test_read_csv_does_not_read_binary_rows_as_labels(load_text):
    assert has_matrix(load_text("m.csv", "0,1\n1,0"), [[0, 1], [1, 0]])
    assert has_matrix(load_text("m.csv", "0,1\n0,1\n1,0"), [[0, 1], [1, 0]])


@pytest.mark.parametrize(
    ("text", "message", "matrix"),
    [
        ("50,25,25\n10,90,0\n0,40,60", "percentages", MATRIX),
        ("50%,25%,25 %\n10%,90%,0\n0%,40%,60%", "percentages", MATRIX),
        ("0.5,0.25,0.25\n0.1,0.9,\n-,0.4,0.6", "Empty cells", MATRIX),
        ("0.33,0.33,0.33\n" * 3, "summed to 0.99 .* 0.0033", np.full((3, 3), 1 / 3)),
        (",B,A\na,0.1,0.9\nb,1,0", "letter case", [[0.9, 0.1], [0, 1]]),
        (",a,b,Why\na,0.9,0.1,new\nb,0,1,", "skipped: 'Why'", [[0.9, 0.1], [0, 1]]),
        ("33,33,33\n" * 3, "percentages.*0.0033", np.full((3, 3), 1 / 3)),
        ("0.13,0.88\n0,1", "line 1 summed to 1.01", [[13 / 101, 88 / 101], [0, 1]]),
    ],
)
def test_read_csv_reports_adjustments_in_one_note(load_text, text, message, matrix):
    with pytest.warns(md.Note, match=message) as notes:
        chain = load_text("m.csv", text)
    assert len(notes) == 1
    assert has_matrix(chain, matrix)


@pytest.mark.parametrize("style", [".2f", ".4f", ".3g", ".2e"])
def test_read_csv_accepts_rounded_matrix(load_text, style):
    matrix = np.random.default_rng(0).dirichlet(np.full(8, 0.7), size=8)
    with pytest.warns(md.Note):
        chain = load_text("m.csv", "\n".join(",".join(format(x, style) for x in row) for row in matrix))
    assert abs(chain.matrix - matrix).max() < 0.02


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0.5,0.4\n0,1", "line 1 sums to 0.9,"),
        ("0.330,0.330,0.330\n" * 3, "sums to 0.99,"),
        ("1/2,49/100\n0,1", "sums to 0.99,"),
        pytest.param(("0.93" + ",0.00" * 19 + "\n") * 20, "sums to 0.93,", id="zeros"),
        ("0.9,0.5\n0.1,0.5", "transpose=True"),
        ("90,50\n10,50", "transpose=True"),
        ("0.75,0.26\n0.25,0.74", "transpose=True"),
        (LABELLED.replace("0.1,0.9", "-0.1,1.1"), "Row 'b'.*-0.1"),
        (LABELLED.replace("0.9", "NaN"), "Row 'b'.*'NaN' in column 'b'"),
        (UNLABELLED.replace("0.9", "O.9"), "line 2 has 'O.9' in column 2"),
        (LABELLED.replace("0.1,0.9,0", ",,"), "Row 'b'.* is empty"),
        (LABELLED.replace("0.9,0", "0.9"), "Line 3 has 3 cells"),
        (LABELLED.replace("\nb", "\nx"), "no row of numbers for 'b'.*no column of numbers for 'x'"),
        (LABELLED.replace("\nb", "\na"), "'a' occurs 2 times"),
        (",a,b,c\na,1,0,0\nb,0,1,0", "no row of numbers for 'c'"),
        ("0.5,0.5\n0.5,0.5\n0.2,0.8", "3 rows and 2 columns"),
        (",a,b\na,1,0\nb,0,1\nNext year\n" + LABELLED, "Line"),
        ("only words", "no table of numbers"),
        ("-1,200;1,200\n3;-3", "Line 1.*thousands"),
        ("-1.200;1.200\n0,5;-0,5", "Line 1.*thousands"),
        ("-0.3,0.2\n1,-1", "sums to -0.1, not 0"),
    ],
)
def test_read_csv_reports_errors(load_text, text, message):
    with pytest.raises(md.InputError, match=f"m.csv: .*{message}"):
        load_text("m.csv", text)


@pytest.mark.parametrize(
    ("invalid", "message", "valid"),
    [
        ("-1,200;1,200\n3;-3", "no thousands separators", "-1200;1200\n3;-3"),
        ("-1200,1200,0,0\n3,-3,0,0", "one row and one column", "-1200,1200\n3,-3"),
        (",a,b\na,-1200,1200\nc,3,-3", "with the same label", ",a,b\na,-1200,1200\nb,3,-3"),
        (",a,b\na,-1200,1200\na,3,-3", "must be unique", ",a,b\na,-1200,1200\nb,3,-3"),
        ("-1200,1200\n3,(3)", "Write a finite number", "-1200,1200\n6/2,-300%"),
        ("1,0\n0,1\nRates,2020\nof,year\n" + UNLABELLED, "different tables", "-1200,1200\n3,-3"),
    ],
)
@pytest.mark.filterwarnings("ignore::markovdce.Note")
def test_read_csv_accepts_suggested_fix(load_text, invalid, message, valid):
    with pytest.raises(md.InputError, match=message):
        load_text("q.csv", invalid)
    assert load_text("q.csv", valid).generator.toarray().tolist() == [[-1200, 1200], [3, -3]]


def test_read_csv_transposes_after_matching_labels(load_text):
    assert has_matrix(load_text("m.csv", ",b,a\na,0.5,0.9\nb,0.5,0.1", transpose=True), [[0.9, 0.1], [0.5, 0.5]])


def test_read_csv_detects_generator(load_text):
    assert load_text("q.csv", "-2;2\n0,5;-0,5").generator.toarray().tolist() == [[-2, 2], [0.5, -0.5]]
    with pytest.warns(md.Note, match="diagonal.*0.001"):
        chain = load_text("q.csv", "-0.667,0.333,0.333\n1,-1,0\n0,0,0")
    assert chain.generator[0, 0] == -0.666


def test_read_xlsx_selects_sheet(tmp_path):
    path, book = tmp_path / "m.xlsx", Workbook()
    book.active.append(["A cover sheet"])
    sheet = book.create_sheet("Data")
    for row in [["Title"], [], [None, None, 1, 2], [None, 1, 0.9, 0.1], [None, 2, "0,5", 0.5]]:
        sheet.append(row)
    book.save(path)
    assert has_matrix(md.load(path), [[0.9, 0.1], [0.5, 0.5]])
    assert md.load(path).variables["state"] == (1, 2)

    book.create_sheet("Other").append([1])
    book.save(path)
    assert has_matrix(md.load(path, sheet="Other"), [[1]])
    assert has_matrix(md.load(path, sheet=2), [[1]])
    with pytest.raises(md.InputError, match="'Data', 'Other' all contain numbers"):
        md.load(path)
    with pytest.raises(md.InputError, match="Did you mean 'Data'"):
        md.load(path, sheet="data")


@pytest.mark.parametrize(
    "text",
    [
        ",a,b,Total\na,0.9,0.1,1\nb,0.2,0.8,1",
        ",a,b\na,0.9,0.1\nb,0.2,0.8\nSum,1.1,0.9",
        ",a,b,Total\na,90%,10%,100%\nb,20%,80%,100%\nGrand Total,110%,90%,200%",
    ],
)
def test_read_csv_skips_totals(load_text, text):
    with pytest.warns(md.Note, match="of totals was skipped"):
        assert load_text("m.csv", text).matrix.toarray().tolist() == [[0.9, 0.1], [0.2, 0.8]]


def test_read_csv_keeps_state_named_total(load_text):
    chain = load_text("m.csv", ",partial,total\npartial,０．９,0.1\ntotal,0,1")
    assert chain.variables["state"] == ("partial", "total")
    assert chain.matrix[0, 0] == 0.9
