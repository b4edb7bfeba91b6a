from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from study_files import cut_rows, write_study

import miaforge
from miaforge.commands.study import PlanOptions, _read
from miaforge.core.command_line import toml_without_secrets
from miaforge.core.errors import InputError
from miaforge.evaluate.inputs.text_store import TextStore
from miaforge.evaluate.scoring.cutting import chunks
from miaforge.evaluate.study.servers import named_servers, with_allowed_servers
from miaforge.evaluate.values import Passage

SHIPPED = sorted((Path(__file__).parents[2] / "studies").glob("*.toml"))
PILE = {"builder": "pile", "train": "rows.jsonl", "test": "rows.jsonl"}


def study_file(folder, **keys):
    cut_rows(folder / "rows.jsonl", 5, 4)
    return write_study(folder, **{"benchmarks": "rows.jsonl", "models": "./model", **keys})


def design(file, folder=None):
    return _read(PlanOptions(file, from_files=folder, device="cpu"))[0]


@pytest.mark.parametrize("file", SHIPPED, ids=lambda file: file.name)
def test_shipped_studies_parse(file, tmp_path):
    (tmp_path / "pile").mkdir()
    for name in ("train", "test"):
        (tmp_path / f"pile/{name}.jsonl.zst").touch()
    read = design(file, tmp_path)
    assert read.models and all(own for one in read.benchmarks for own in one.attacks.values())


def test_ablations_and_grids_become_named_attacks(tmp_path):
    attacks = [
        {"attack": "coverage", "vary": {"samples": [1, 8], "temperature": [1, 0.5]}},
        {"attack": ["lcs_word[prefix=0.25]"], "grid": {"samples": [1, 2], "aggregate": ["min"]}},
        "loss,min_k[k=0.1]",
    ]
    benchmarks = ["rows.jsonl", {"name": "b", "data": "rows.jsonl", "attacks": "zlib"}]
    keys = {"attacks": attacks, "benchmarks": benchmarks, "settings": {"coverage": {"samples": 8}}}
    first, second = (
        one.attacks["./model"] for one in design(study_file(tmp_path, **keys)).benchmarks
    )
    assert [one.name for one in first] == [
        *("coverage", "coverage[samples=1]", "coverage[temperature=0.5]"),
        *(f"lcs_word[aggregate=min,prefix=0.25,samples={count}]" for count in (1, 2)),
        *("loss", "min_k[k=0.1]"),
    ]
    assert [one.attack.samples for one in first[:3]] == [8, 1, 8]
    assert [one.name for one in second] == ["zlib"]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"modles": "a"}, "unknown key modles"),
        ({"models": [{"model": "a", "dtyp": "x"}]}, "unknown key models[1].dtyp"),
        ({"models": [{"model": "a", "dtype": "float7"}]}, "float7"),
        ({"models": [{"model": "a", "max_tokens": n} for n in (8, 9)]}, "given twice"),
        ({"seed": "one"}, "seed: input should be a valid integer"),
        ({"max_rows": 1}, "max-rows must be at least 2"),
        ({"subsets": "other"}, "other matches none"),
        ({"attacks": "los"}, "did you mean 'loss'"),
        ({"attacks": [{"attack": "min_k", "vary": {"k": [7]}}]}, "min_k.k"),
        ({"attacks": [{"attack": "min_k", "grid": dict.fromkeys("abcde", [1] * 9)}]}, "at most"),
        ({"settings": {"min_k.q": 1}}, "setting 'q'"),
        ({"benchmarks": "absent.jsonl"}, "absent.jsonl: no such file"),
        ({"benchmarks": ["rows.jsonl"] * 2}, "two benchmarks are named 'rows'"),
        ({"benchmarks": [{"name": "a"}]}, "either `data` or `build`"),
        ({"benchmarks": [{"build": {**PILE, "domains": "Gitlab"}}]}, "Gitlab"),
        ({"benchmarks": [{"build": {**PILE, "shards": "two"}}]}, "build.shards"),
        ({"benchmarks": [{"build": {"builder": "split"}}]}, "needs `corpus`"),
        ({"measure": {"measurements": "prob"}}, "did you mean 'probe'"),
        ({"measure": {"models": "other"}}, "model to measure 'other'"),
        ({"measure": {"subsets": "other"}}, "'other' matches no subset"),
        # What a stranger's file might try.
        ({"trust_remote_code": True}, "pass --trust-remote-code"),
        ({"models": [{"model": "a", "api_key_env": "HOME"}]}, "pass --server"),
        ({"attacks": "evil.py"}, "cannot load attack code"),
        ({"attacks": "loss,os:system"}, "cannot load attack code"),
        ({"attacks": "loss[k=1],evil.py[a=1]"}, "cannot load attack code"),
        ({"attacks": "loss[a=\n/../evil.py:Evil]"}, "unknown attack"),
        ({"attacks": "loss[:Evil"}, "unknown attack"),
        ({"attacks": "loss[a=1]x.py"}, "unknown attack"),
        ({"benchmarks": [{"name": "../up", "data": "rows.jsonl"}]}, "benchmarks[1].name"),
        ({"benchmarks": [{"build": {**PILE, "output": "up"}}]}, "'output'"),
        ({"benchmarks": [{"build": {**PILE, "scheduler": "tcp://127.0.0.1:1"}}]}, "'scheduler'"),
    ],
)
def test_a_bad_file_is_refused_before_any_work(tmp_path, cli, keys, cause):
    file = study_file(tmp_path, **keys)
    assert cause in cli("study", file, "-o", tmp_path / "run").refusal()
    assert {path.name for path in tmp_path.iterdir()} == {"rows.jsonl", "study.toml"}


def test_broken_toml_names_its_line(tmp_path):
    (tmp_path / "a.toml").write_text("name = 'a'\nmodels = [\n}")
    with pytest.raises(InputError, match=r"a\.toml.*line 3"):
        miaforge.plan_study(tmp_path / "a.toml")


def test_texts_and_keys_go_only_where_the_user_says(tmp_path, monkeypatch):
    """Resolving a model contacts no server."""
    far, near = "https://server.invalid/v1", "http://127.0.0.1:1/v1"

    def serving(flags=(), **options):
        [model] = design(study_file(tmp_path, models=[{"model": "m", **options}])).models
        return with_allowed_servers(model.options, named_servers(flags))

    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    helper = {"base_url": near, "paraphraser": "p", "paraphraser_base_url": far}
    for options in ({"base_url": far}, {"backend": "openai"}, helper):
        with pytest.raises(InputError, match="allow it with --server https://"):
            serving([f"{near}=KEY"], **options)
    assert serving([f"{far}/=KEY"], base_url=far).api_key_env == "KEY"
    assert serving([f"{far}=KEY"], base_url=near).api_key_env is None
    monkeypatch.setenv("OPENAI_BASE_URL", far)
    assert serving(backend="openai").base_url == far


@given(
    st.lists(st.text("aé ", min_size=1, max_size=5), min_size=1),
    st.integers(0, 70),
    st.integers(1, 9),
)
def test_a_text_shares_a_unit_with_one_that_it_begins(endings, lead, budget):
    store, texts = TextStore(Path(":memory:")), ["a" * lead + ending for ending in endings]
    for text in texts:
        store.number_of(Passage(text), add=True)
    ordered = [store[number] for number in store.order.tolist()]
    units = list(chunks(((one.text, one, 1) for one in ordered), budget))
    assert [text for unit in units for text in unit] == sorted(set(texts))
    for unit in units:
        for text in unit:
            longer = {other for other in texts if other.startswith(text)} - {text}
            assert not longer or longer & set(unit)


@pytest.mark.parametrize(
    "line",
    [
        'request_fields = { gateway = [{ api_key = "sk-123" }] }',
        """request_fields = '{"Authorization": "Bearer sk-123"}'""",
        r'request_fields.api_key = "sk-12\u0033"',
        'models = [{ model = "m", base_url = "http://me:sk-123@127.0.0.1/v1" }]',
    ],
)
def test_a_recorded_file_holds_no_key(line):
    harmless = 'name = "A study"  # as typed\n'
    assert toml_without_secrets(harmless) == harmless
    assert "sk-12" not in toml_without_secrets(harmless + line)
