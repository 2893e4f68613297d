"""Run an exported model on a pandas frame, in the engine that it is for.

Each returns the outputs by name, as lists.
"""

import ctypes
import datetime
import os
import runpy
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

C_FLAGS = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic"]


def cells(column):
    """Return Python's own values, with None for missing."""
    plain = {pd.Timestamp: pd.Timestamp.to_pydatetime, pd.Timedelta: pd.Timedelta.to_pytimedelta}
    return [None if pd.isna(x) else plain.get(type(x), lambda x: x)(x) for x in column.tolist()]


def seconds(cell):
    if isinstance(cell, datetime.timedelta):
        return cell.total_seconds()
    if isinstance(cell, datetime.time):
        return pd.Timedelta(str(cell)).total_seconds()
    return pd.Timestamp(cell).timestamp() if isinstance(cell, datetime.date) else cell


def numbers(column, dtype=np.float64):
    with np.errstate(over="ignore"):
        return np.array([seconds(x) for x in cells(column)], np.float64).astype(dtype)


def run_python(path, frame):
    module = runpy.run_path(str(path))
    answers = [module["predict"](row) for row in frame.to_dict("records")]
    rows = answers if len(module["OUTPUTS"]) > 1 else [[answer] for answer in answers]
    return dict(zip(module["OUTPUTS"], zip(*rows, strict=True), strict=True))


def compile_c(path, *flags):
    library = path.with_name(f"{os.urandom(6).hex()}.so")
    compiler = shutil.which("cc") or pytest.skip("no C compiler")
    command = [compiler, *C_FLAGS, *flags, "-shared", "-fPIC", path, "-o", library, "-lm"]
    subprocess.run(command, check=True)
    return ctypes.CDLL(str(library))


def run_c(path, frame, prefix="lumenboost"):
    library = compile_c(path, "-O1")

    def listed(title):
        count = ctypes.c_int.in_dll(library, f"{prefix}_n_{title}").value
        return [x.decode() for x in (ctypes.c_char_p * count).in_dll(library, f"{prefix}_{title}")]

    names, titles = listed("columns"), listed("outputs")
    kinds = (ctypes.c_char * len(names)).in_dll(library, f"{prefix}_kinds").raw.decode()
    doubles, texts = np.zeros((len(frame), len(names))), np.full((len(frame), len(names)), None)
    for index, (name, kind) in enumerate(zip(names, kinds, strict=True)):
        if kind == "n":
            doubles[:, index] = numbers(frame[name])
        else:
            texts[:, index] = [None if x is None else str(x).encode() for x in cells(frame[name])]
    outputs = np.empty((len(frame), len(titles)))
    for own, text, out in zip(doubles, texts, outputs, strict=True):
        arguments = own.ctypes, (ctypes.c_char_p * len(names))(*text), out.ctypes
        if status := getattr(library, f"{prefix}_predict")(*arguments):
            raise ValueError(f"cannot read {names[status - 1]}")
    answers = dict(zip(titles, outputs.T.tolist(), strict=True))
    if "label" in answers:
        answers["label"] = [listed("labels")[int(code)] for code in answers["label"]]
    return answers


def run_onnx(path, frame):
    runtime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnx").checker.check_model(str(path), full_check=True)
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    session, feed = runtime.InferenceSession(str(path), options), {}
    for each in session.get_inputs():
        if len(each.shape) == 2:
            feed[each.name] = np.column_stack([numbers(frame[name], np.float32) for name in frame])
        elif each.type == "tensor(string)":
            feed[each.name] = np.array([str(x) for x in cells(frame[each.name])], object)
        else:
            feed[each.name] = numbers(frame[each.name], "f4" if "float" in each.type else "f8")
    titles = [each.name for each in session.get_outputs()]
    return dict(zip(titles, session.run(None, feed), strict=True))


_SQL_TYPES = {
    bool: "BOOLEAN",
    int: "BIGINT",
    float: "DOUBLE PRECISION",
    str: "TEXT",
    datetime.date: "DATE",
    datetime.time: "TIME",
    datetime.timedelta: "INTERVAL",
}


def _sql_type(values):
    first = next((x for x in values if x is not None), 0.0)
    if isinstance(first, datetime.datetime):
        return "TIMESTAMPTZ" if first.tzinfo else "TIMESTAMP"
    return _SQL_TYPES[type(first)]


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def _query(cursor, path):
    cursor.execute(path.read_bytes().decode())
    titles = [each[0] for each in cursor.description]
    return dict(zip(titles, zip(*cursor.fetchall(), strict=True), strict=True))


def _create(cursor, frame, table):
    columns = [cells(frame[name]) for name in frame]
    pairs = zip(frame, columns, strict=True)
    described = ", ".join(f"{quoted(name)} {_sql_type(own)}" for name, own in pairs)
    cursor.execute(f"CREATE TABLE {quoted(table)} ({described})")
    return list(zip(*columns, strict=True))


def run_sqlite(path, frame, table="data"):
    def stored(cell):
        return str(cell) if isinstance(cell, datetime.date | datetime.time) else seconds(cell)

    with closing(sqlite3.connect(":memory:")) as connection:
        cursor = connection.cursor()
        rows = [[*map(stored, row)] for row in _create(cursor, frame, table)]
        cursor.executemany(
            f"INSERT INTO {quoted(table)} VALUES ({','.join('?' * len(rows[0]))})", rows
        )
        return _query(cursor, path)


def run_duckdb(path, frame, table="data"):
    arrow = pytest.importorskip("pyarrow").table({name: cells(frame[name]) for name in frame})
    with pytest.importorskip("duckdb").connect(config={"threads": 1}) as connection:
        connection.execute("SET TimeZone = 'America/Lima'")
        connection.register(table, arrow)
        return _query(connection, path)


def run_postgresql(connection, path, frame, table="data"):
    with connection.transaction(force_rollback=True), connection.cursor() as cursor:
        rows = _create(cursor, frame, table)
        with cursor.copy(f"COPY {quoted(table)} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
        return _query(cursor, path)


def find_postgresql():
    """Return the folder of the server's programs, which Debian keeps off the PATH."""
    found = [
        *filter(None, [shutil.which("initdb")]),
        *Path("/usr/lib").glob("postgresql/*/bin/initdb"),
    ]
    return Path(found[0]).resolve().parent if found else None


@contextmanager
def postgresql_server():
    """Yield a connection to a new server, which listens only on a socket in its own folder."""
    psycopg = pytest.importorskip("psycopg")
    programs = find_postgresql() or pytest.skip("no PostgreSQL server")
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL)

        run("initdb", "-U", "tests", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        settings = f"-k {folder} -c listen_addresses= -c jit=off -c timezone=America/Lima"
        run("pg_ctl", "start", "-l", f"{folder}/log", "-o", f"{settings} -c datestyle=German")
        try:
            with psycopg.connect(host=folder, user="tests", dbname="postgres") as connection:
                yield connection
        finally:
            run("pg_ctl", "stop", "-m", "immediate")
