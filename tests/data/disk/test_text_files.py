import csv
import io
import pickle
import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from lumenboost import DMatrix
from lumenboost._data.disk import text_files
from lumenboost._data.tables.schema import Schema
from lumenboost.core import XGBoostError
from tests.support.matrices import cells_of

pytestmark = pytest.mark.filterwarnings("error")

NAN = np.nan


@pytest.fixture(params=[1, 1 << 20], ids=["line by line", "at once"])
def load(request, tmp_path, monkeypatch):
    monkeypatch.setattr(text_files, "_CHUNK_BYTES", request.param)

    def load(text, query, **options):
        (tmp_path / "table").write_bytes(text.encode())
        return DMatrix(f"{tmp_path}/table?format={query}", **options)

    return load


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_libsvm(load, end):
    lines = [
        "\ufeff# title",
        "+1 qid:7 2:1e1\t0:.5 # note",
        "",
        "-1:2.5 qid:3",
        "0 qid:7 1 2:0",
        "",
    ]
    matrix = load(end.join(lines), "libsvm")
    assert_array_equal(cells_of(matrix), [[0.5, NAN, 10], [NAN, NAN, NAN], [NAN, 1, 0]])
    assert matrix.get_label().tolist() == [1, -1, 0]
    assert matrix.get_weight().tolist() == [1, 2.5, 1]
    assert matrix.get_group().tolist() == [1, 2]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_csv(load, end):
    text = end.join(["1; 2;3;9", "", "4;;6;nan", ""])
    matrix = load(text, "csv&delimiter=;&label_column=2&weight_column=0", feature_names=["a", "b"])
    assert_array_equal(cells_of(matrix), [[2, 9], [NAN, NAN]])
    assert (matrix.get_label().tolist(), matrix.get_weight().tolist()) == ([3, 6], [1, 4])


@pytest.mark.parametrize("form", ["csv", "libsvm"])
def test_an_empty_file_has_no_rows(load, form):
    assert load("", form).num_row() == 0


def test_a_libsvm_file_may_be_narrower_than_the_model(load):
    assert load("1 0:5", "libsvm")._dataset.features_for(Schema(9)).n_columns == 9


@pytest.mark.parametrize(
    ("text", "query", "words"),
    [
        ("1 0:1\nyes 0:1", "libsvm", "line 2, 'yes' is not a label"),
        ("1 0:1\n\n1 0:x", "libsvm", "line 3, '0:x' is not index:value"),
        ("1 -1:1", "libsvm", "'-1:1'"),
        ("1 2000000000:1", "libsvm", "index below"),
        ("1 qid:1 0:1\n1 0:1", "libsvm", "line 2, it has no qid"),
        ("1 0:1", "libsvm&indexing_mode=1", "indices start at 1"),
        ("1 0:inf", "libsvm", "column 0, row 0"),
        ("a,b\n1,2", "csv", "line 1, 'a' is not a number"),
        ("1,2\n3", "csv", "line 2, it does not have 2 fields"),
        ("1,2", "csv&label_column=2", "label_column is 2"),
        ("1,2", "csv&label_column=x", "must be an integer"),
        ("1,2", "csv&label_colum=0", "Did you mean 'label_column'"),
        ("1,2", "csv#cache", "not supported"),
        ("1,2", "tsv", "format=libsvm or format=csv"),
    ],
)
def test_a_bad_file_is_refused_by_line(load, text, query, words):
    with pytest.raises(XGBoostError, match=words):
        load(text, query)


def test_a_text_file_needs_its_format_and_must_exist(tmp_path):
    (tmp_path / "table").write_text("1 0:1")
    with pytest.raises(XGBoostError, match=r"\?format=libsvm"):
        DMatrix(tmp_path / "table")
    with pytest.raises(XGBoostError, match="absent"):
        DMatrix(f"{tmp_path}/absent?format=csv")


@pytest.mark.parametrize("end", [",\n", ", \r\n"])
def test_a_comma_at_the_end_of_every_line_adds_no_column(load, end):
    matrix = load(f"1,2,3{end}4,5,{end}", "csv&label_column=0")
    assert_array_equal(cells_of(matrix), [[2, 3], [5, NAN]])


@pytest.mark.parametrize(
    ("text", "options"),
    [("1,\n2,3\n4,\n", {}), ("1,nan\n2,\n", {}), ("1,\n2,\n", {"feature_names": ["a", "b"]})],
)
def test_a_last_column_that_is_merely_missing_stays(load, text, options):
    assert load(text, "csv", **options).num_col() == 2


def test_a_model_may_have_a_column_after_the_last_comma(load):
    matrix = load("1,2,\n", "csv")
    for dataset in (matrix._dataset, pickle.loads(pickle.dumps(matrix))._dataset):
        assert_array_equal(dataset.features_for(Schema(3)).rows(0, 1), [[1, 2, NAN]])
        with pytest.raises(XGBoostError, match="too few columns"):
            dataset.features_for(Schema(4))


@pytest.mark.parametrize("delimiter", ["\t", " ", "::", "^", "§"])
def test_any_delimiter_may_have_an_empty_cell_between_two(load, delimiter):
    text = "1,,3\n4,5,6\n".replace(",", delimiter)
    assert_array_equal(cells_of(load(text, f"csv&delimiter={delimiter}")), [[1, NAN, 3], [4, 5, 6]])


@pytest.mark.parametrize("separator", ",\t|")
@pytest.mark.parametrize("chunk_bytes", [1, 12, 60, 10_000])
def test_ragged_blank_and_oddly_quoted_rows_are_those_of_the_csv_module(separator, chunk_bytes):
    rng = random.Random(chunk_bytes)
    usual = ["", "", "a", " b ", "é", '""', '"c,|\t"', '"d""e"']
    for trial in range(40):
        choices = usual + ['5" nail', ' "f,g"', '"h\ni"', '"j"k'] * (trial % 2)
        lines = [separator.join(rng.choices(choices, k=rng.randrange(4))) for _ in range(8)]
        text = "\n".join(lines) + rng.choice(["", "\n"])
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        expected, line = [], 1
        for row in reader:
            expected.append((line, [cell.strip() or None for cell in row or [""]]))
            line = reader.line_num + 1
        chunks = text_files.read_delimited_rows(io.StringIO(text), separator, chunk_bytes)
        assert expected == [
            (line, list(row[:width]))
            for cells, starts, widths in chunks
            for row, line, width in zip(cells.rows(), starts, widths, strict=True)
        ]
