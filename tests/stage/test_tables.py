"""Tables as people save them."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ams
from ams_stage.readers.columns import ColumnSelection
from ams_stage.readers.detect import read_rows

CLEAN = "rho,T,p\n1.5,300,-0.125\n2.25,1000,4e-07\n"
ROWS = [[1.5, 300, -0.125], [2.25, 1000, 4e-7]]


def read(text, inputs=("rho,T",), outputs=("p",), decimal="", encoding="utf-8"):
    Path("table").write_bytes(text.encode(encoding))
    pieces = read_rows(Path("table"), ColumnSelection(inputs, outputs, decimal))
    return [row for piece in pieces for row in np.hstack(piece[:2]).tolist()]


@pytest.mark.parametrize(
    "text",
    [
        *(CLEAN.replace(",", delimiter) for delimiter in (",", ";", "\t", ":", "  ", " | ", ", ")),
        *(CLEAN.replace(",", delimiter).replace(".", ",") for delimiter in ";\t: "),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n \n", ",\n", "\n,,\n")),
        "\ufeff" + CLEAN.rstrip(),
        "CO2, run 7: 2024\n\n" + CLEAN,
        "Samples,2,\nBounds,1,1000\n" + CLEAN,
        CLEAN.replace(",", ";").replace("2.25", "2,25"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "# made by eos.f90, 2, 3\n# " + CLEAN + "# end\n",
        CLEAN.replace("p\n", "p\nkg/m3,K,Pa\n---,---,---\n"),
        CLEAN.replace("\n2.25", "\nrho,T,p\n2.25"),
        CLEAN.replace("rho,T,p", " RHO , T [K] ,P"),
        'rho,T,p\n"1,5","300","-0,125"\n"2,25","1.000,0","4e-07"\n',
        "rho T p\n 1.5D+00 3.0d2 \u22120.125\n .225Q1 1.0D+03 0.4D-06\n",
        ',p,note,T,rho\n0,-0.125,"a,\n\nb",300,1.5\n1,4e-07,,1000,2.25\n',
    ],
)
def test_each_form_gives_the_rows_of_the_clean_file(text):
    assert read(text) == ROWS


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "cp1252"])
def test_encodings(encoding):
    assert read(CLEAN.replace("rho", "µ"), ("µ", "T"), encoding=encoding) == ROWS


def test_columns_by_number_by_what_is_left_and_by_convention():
    body = CLEAN.partition("\n")[2]
    for text in (CLEAN, body, "A title\n" + body):
        assert read(text, ("1-2",), ("3",)) == read(text, (), ("3",)) == ROWS
    assert read("t,T,p\n1,2,3\n", ("T", "t")) == [[2, 1, 3]]
    assert read("output_0:input_1:input_0\n3:2:1\n", (), ()) == [[1, 2, 3]]
    assert read("input_0:output_0\n", (), ()) == []


def test_numbers_that_are_not_finite_and_exponents_without_a_letter():
    assert str(read("rho,T,p\n-nan,Infinity,0.5-100\n")) == "[[nan, inf, 5e-101]]"


def test_a_mark_that_could_be_either_is_asked_for():
    text = "rho\tT\tp\n1,250\t3\t4\n"
    with pytest.raises(ams.AMSError, match=r"line 2, column 'rho'.*give --decimal"):
        read(text)
    assert [read(text, decimal=mark)[0][0] for mark in ",."] == [1.25, 1250]
    with pytest.raises(ams.AMSError, match=r"line 2, column 'rho': '1,25' does not have '\.'"):
        read(text.replace("250", "25"), decimal=".")
    assert read(text + "0,5\t3\t4\n")[0][0] == read(text.replace("\t", ";"))[0][0] == 1.25


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (CLEAN.replace("300", "hot"), "line 2, column 'T': 'hot' is not a number"),
        (CLEAN.replace("1.5", "#NUM!"), "line 2, column 'rho': '#NUM!' is not a number"),
        (CLEAN.replace("1000", "1_000"), "line 3, column 'T': '1_000' is not a number"),
        (CLEAN.replace("1000", "2024-100"), "line 3, column 'T': '2024-100' is not a number"),
        ("title\n\n" + CLEAN.replace("1000", ""), "line 5, column 'T': it is empty"),
        (CLEAN + "3,4", "line 4 has 2 cells, but the table has 3 columns"),
        (CLEAN.replace(".", ","), "line 2 has 5 cells.*need quotes"),
        (CLEAN + "Total,1300,0\n", "line 4 is a sum"),
        ("rho;T;p\n1,5;2;3\n1.500;2;3\n", "line 3.*may mark decimals or thousands"),
        (CLEAN.replace("T", "temp"), "no column 'T', but holds rho, temp, p"),
        ("rho,T,T,p\n1,2,3,4\n", "columns 2 and 3 are all named 'T'"),
        ("\n", "it is empty"),
        ("\x01\0\0\x02" * 9, "not a frame, an HDF5 or NumPy file"),
        pytest.param("1," * 600_000, "line 1 is longer than the limit", id="long"),
    ],
)
def test_a_refusal_names_the_line_and_the_cause(text, problem):
    with pytest.raises(ams.AMSError, match=f"cannot read table: .*{problem}"):
        read(text)


@pytest.mark.parametrize("text", ["x,2,3\n4,5,6\n", "x,y,3\n4,5,6\n", "a,b,c\n1,5,2,5,3\n"])
def test_a_damaged_first_row_is_not_taken_for_a_title(text):
    with pytest.raises(ams.AMSError, match=r"line [12]"):
        read(text, ("1-2",), ("3",))


@given(
    st.lists(st.tuples(*[st.floats(allow_nan=False)] * 3).map(list), min_size=1, max_size=5),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", "."), (":", "."), (" ", ".")]),
)
def test_every_double_survives(rows, marks):
    lines = [["rho", "T", "p"], *([repr(x).replace(".", marks[1]) for x in row] for row in rows)]
    assert read("\n".join(map(marks[0].join, lines))) == rows


BODY = "1.5 300 -0.125\n2.25 1000 4e-07\n"
NUMBERED = "1 1.5 300 -0.125\n2 2.25 1000 4e-07\n"
BY_NUMBER = ("1-2",), ("3",)
XVG = '# gmx energy\n@    title "Gas"\n@ view 0.1, 0.1, 0.7, 0.8\n@TYPE xy\n@ legend 0.7 0.8\n'


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        (XVG + BODY, BY_NUMBER),
        ("@ world 0 1\n" + BODY, BY_NUMBER),
        ("# DATE: 2024-01-01\n\nGAS\nN 2 R 1.5 2.25\n\n" + NUMBERED, (("2,3",), ("4",))),
        ("# i rho T p\nGAS\nN 2 EQ 0.5\n\n" + NUMBERED, ()),
        ("grid 1 2 by 300 400\nnx = 2, ny = 1\n" + BODY, BY_NUMBER),
        ("bounds 1 2 3 4\nrho T p\n" + BODY, ()),
        ('TITLE = "Gas"\nVARIABLES = "rho", "T", "p"\nZONE T="F=BLOCK", I=2, F=POINT\n' + BODY, ()),
        ("variables=rho,T,p\nzone i= 2 j= 1\n" + BODY.replace(" ", ", "), ()),
        (
            '# p of gas\nVARIABLES = "rho [kg/m3]"\n"T"\n"p"\nZONE\n I=2, DATAPACKING=POINT\n'
            + BODY,
            (),
        ),
        ("VARIABLES = rho T p\n" + BODY, BY_NUMBER),
        ("variables = 3\n" + CLEAN, ()),
        ("variables = density, temperature\n" + CLEAN, BY_NUMBER),
        (CLEAN.replace("rho", "@rho"), (("@rho,T",), ("p",))),
        ("2 3\n1 1\n" + CLEAN, ()),
    ],
)
def test_a_table_under_lines_that_are_not_data(text, columns):
    assert read(text, *columns) == read(text.replace("\n", "\r\n"), *columns) == ROWS


@pytest.mark.parametrize(
    "between",
    [
        "",
        "# rho T p",
        "# restart from checkpoint",
        "# T = 300K",
        "# run 2 follows",
        "# Batch B starts",
        "# the end",
    ],
)
@pytest.mark.parametrize("gap", ["", "\n"])
def test_a_remark_or_the_same_header_continues_the_table(between, gap):
    text = f"# rho T p\n{BODY}{gap}{between}\n{BODY}# x y z\n"
    assert read(text) == read(text, *BY_NUMBER) == 2 * ROWS


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (f"! rho T p\n{BODY}\n! sound speed\n! rho T c\n{BODY}", "line 6 looks like the header"),
        (f"# rho T p\n{BODY}# T rho p\n{BODY}", "line 4 looks like"),
        (f"# rho T p\n{BODY}# x y z\n{BODY}", "line 4 looks like"),
        (f"# rho T p [Pa]\n{BODY}# rho T p [bar]\n{BODY}", "line 4 looks like"),
        (f"# rho T pressure\n{BODY}# rho T sound speed\n{BODY}", "line 4 looks like"),
        (f"# time mass heat\n{BODY}\n# angle torque force\n{BODY}", "line 5 looks like"),
        (f"#! FIELDS rho T p\n{BODY}#! FIELDS T rho p\n{BODY}", "line 4 looks like"),
        ("# T,mass density,p\n1,2,3\n# x,y,sound speed\n1,2,3\n", "line 3 looks like"),
        (f"{BODY}# T rho c\n{BODY}", "line 3 looks like"),
        (CLEAN + "#angle,torque,force\n1,2,3\n", "line 4 looks like"),
        (f"x y\n1 2\n3 4\n\nrho T p\n{BODY}{BODY}", "line 1 looks like the header of another"),
        (f"A\nN 2\n\n{BODY}\nB\nN 2\n\n{BODY}", "line 7 has 1 cells"),
        (f"{XVG}{BODY}&\n{BODY}", "line 8 has 1 cells"),
        (f"VARIABLES = a b c\nZONE I=2\n{BODY}ZONE I=2\n{BODY}", "line 5 has 2 cells"),
        (f"VARIABLES = a b c\nZONE I=2, F=BLOCK\n{BODY}", "line 2: Tecplot's F=BLOCK"),
        (f"ZONE I=2\n datapacking = block\n{BODY}", "line 2: Tecplot's datapacking = block"),
        (f'ZONE I=2, DATAPACKING="BLOCK"\n{BODY}', "line 1: Tecplot's DATAPACKING=BLOCK"),
        (f"ZONE N=2, E=1, DATAPACKING=POINT, ET=TRIANGLE\n{BODY}1 2 2\n", "ET=TRIANGLE"),
        (f"ZONE N=2, E=1, ZONETYPE=FETRIANGLE\n{BODY}1 2 2\n", "Tecplot's ZONETYPE=FETRIANGLE"),
        (f"VARIABLES = a b c d e f\nZONE I=1\n{BODY}", "line 3 has 3 cells, but the table has 6"),
        (f"%%MatrixMarket matrix coordinate real\n3 3 2\n{BODY}", "it is a Matrix Market file"),
        (f"rho T p\nhot 300\n{BODY}", "line 2 has 2 cells"),
    ],
)
def test_several_tables_and_other_packings_are_refused(text, problem):
    with pytest.raises(ams.AMSError, match=f"cannot read table: .*{problem}"):
        read(text, *BY_NUMBER)


def test_the_legend_of_a_plot_is_no_header():
    with pytest.raises(ams.AMSError, match="no column 'p'"):
        read('@ s0 legend "p"\n' + NUMBERED, ("1",), ("p",))


@pytest.mark.parametrize("remark", ["# rho is suspect", "\n# Phase change here", "#9 9 9"])
def test_a_remark_with_a_word_for_each_column_is_no_header(remark):
    text = f"rho,T,energy,pressure\n1,2,3,4\n{remark} now\n5,6,7,8\n"
    assert read(text, outputs=("pressure",)) == [[1, 2, 4], [5, 6, 8]]


def test_a_delimiter_that_could_be_a_decimal_mark_is_not_guessed():
    rows = "22,39 361,88 372,61\n119,4 535,2 603,78\n"
    with pytest.raises(ams.AMSError, match="commas or spaces may divide its cells"):
        read(rows, *BY_NUMBER)
    assert read("rho T p\n" + rows, *BY_NUMBER) == [[22.39, 361.88, 372.61], [119.4, 535.2, 603.78]]
