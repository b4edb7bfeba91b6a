import csv

from corpora import jsonl

import miaforge
from miaforge.core.escaping import is_formula


def test_a_column_named_like_a_formula_stays_text_in_every_csv_cell(tmp_path):
    rows = [{"text": f"text {number}", "label": number, "=1+1": "=2+2"} for number in (0, 1)]
    (tmp_path / "rows.jsonl").write_bytes(jsonl(rows))
    benchmark = miaforge.import_benchmark(tmp_path / "rows.jsonl", tmp_path / "bench")

    file = miaforge.export_benchmark(benchmark, tmp_path / "out.csv", format="csv")

    with file.open(newline="", encoding="utf-8") as lines:
        assert [cell for line in csv.reader(lines) for cell in line if is_formula(cell)] == []
    restored = miaforge.import_benchmark(file, tmp_path / "again").rows()
    assert restored["'=1+1"].to_pylist() == ["=2+2", "=2+2"]


def test_a_column_with_a_space_in_its_name_comes_back_from_csv_as_it_was(tmp_path):
    rows = [{"text": f"'text {n}", "label": n, "my text": "-b c"} for n in (0, 1)]
    (tmp_path / "rows.jsonl").write_bytes(jsonl(rows))
    benchmark = miaforge.import_benchmark(tmp_path / "rows.jsonl", tmp_path / "bench")

    file = miaforge.export_benchmark(benchmark, tmp_path / "out.csv", format="csv")

    restored = miaforge.import_benchmark(file, tmp_path / "again").rows()
    assert restored.equals(benchmark.rows())
