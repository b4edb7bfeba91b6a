"""Small files that would take vast memory or time, read under a cap on both."""

import gzip
import json
import zipfile
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard
from forked import Command
from mishaps import ROUNDS, limit_work
from wiki.wiki_samples import export, rewritten

MEBIBYTE = 1 << 20
ROWS = b'{"text": "a b"}\n{"text": "c d"}\n'
DEEP = b"[" * 500_000 + b"]" * 500_000
DUMP = export(rewritten(10))
SPLIT = "build split FILE -o out"
MATCHED = "build matched --members FILE --nonmembers other.jsonl -o out"
OVERLAP = "build split other.jsonl --overlap-corpus FILE -o out"
WIKI = "build wiki-hard --dump FILE --workers 1 -o out"
TULU = "build tulu --sources cot,baize --file cot=FILE --file baize=other.jsonl -o out"


def bomb(start, filler, mebibytes=100_000):
    return zstandard.compress(start) + zstandard.compress(filler * MEBIBYTE) * mebibytes


def zipped(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("a.json", "[]")
        archive.filelist[0].file_size = 1 << 40


def huge_cell(file):
    text = pa.array([" " * 257 * MEBIBYTE])
    options = {"compression": "zstd", "use_dictionary": False, "write_statistics": False}
    pq.write_table(pa.table({"text": text}), file, **options)


def distinct_keys():
    rows = ({"text": f"a {n % 9}", "meta": {f"k{n}": n}} for n in range(30_000))
    return "\n".join(map(json.dumps, rows)).encode()


LONG, NESTED = "longer than 256 MiB", "nested too deeply"
CASES = [
    ("a.jsonl.zst", partial(bomb, b'{"text": "', b"a"), MATCHED, LONG),
    ("a.tsv.zst", partial(bomb, b"", b"a"), TULU, LONG),
    ("a.zip", zipped, TULU, "may hold 1024 MiB"),
    ("a.json", lambda: DEEP, SPLIT, NESTED),
    ("a.jsonl", lambda: ROWS + b'{"text": "a", "b": ' + DEEP + b"}", MATCHED, NESTED),
    ("a.jsonl", lambda: ROWS + b'{"text": "a", "b": ' + DEEP + b"}", OVERLAP, NESTED),
    ("a.jsonl", lambda: b'{"text": "a", "b": NaN, "c": ' + b"1" * 10**6 + b"}", SPLIT, NESTED),
    ("a.jsonl", distinct_keys, MATCHED, None),
    ("a.csv.gz", lambda: gzip.compress(b"text" + b"," * 10**5 + b"\na" * 10**5), SPLIT, "columns"),
    ("a.xml", lambda: DUMP.replace(b"Article 1", b"A" + b" " * MEBIBYTE + b"1"), WIKI, None),
    ("a.xml", lambda: b"<mediawiki>" + b'<namespace key="14" ' * 3000, WIKI, "truncated"),
]
HEAVY = [
    ("a.xml.zst", partial(bomb, DUMP[:500], b"a"), WIKI, "over 64 MiB"),
    ("a.jsonl.zst", partial(bomb, ROWS + b'{"text": "', b"a"), OVERLAP, LONG),
    ("a.jsonl.zst", partial(bomb, b'{"text": "', b"a"), SPLIT, LONG),
    ("a.json.zst", partial(bomb, b"[", b" "), SPLIT, "may hold 1024 MiB"),
    ("a.txt.zst", partial(bomb, b"", b"a"), SPLIT, LONG),
    ("a.csv.zst", partial(bomb, b"text\n", b"a"), SPLIT, LONG),
    ("a.csv.zst", lambda: bomb(b'text,id\n"', b"a", 0) + bomb(b"\n", b"a", 99) * 999, SPLIT, LONG),
    ("a.parquet.zst", partial(bomb, b"PAR1", b"a"), SPLIT, "may hold 1024 MiB"),
    ("a.parquet", huge_cell, SPLIT, LONG),
]


@pytest.mark.parametrize(("name", "make", "command", "refusal"), CASES + HEAVY * (ROUNDS > 1))
def test_it_is_read_or_refused_within_the_cap(tmp_path, name, make, command, refusal):
    file = tmp_path / name
    make(file) if make in (zipped, huge_cell) else file.write_bytes(make())
    rows = ({"text": f"b {n}", "input": f"[|Human|] b {n} [|AI|] c"} for n in range(9))
    key = "input" if command == TULU else "text"
    (tmp_path / "other.jsonl").write_text("\n".join(json.dumps({key: row[key]}) for row in rows))
    arguments = command.replace("FILE", name).split()
    status, _, errors = Command(arguments, tmp_path, prepare=partial(limit_work, 3, 60)).wait()
    assert (status, (refusal or "") in errors) == (2 if refusal else 0, True), errors
