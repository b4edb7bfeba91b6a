"""The command without --unseen: passages that a model reproduces."""

import json
import math
import random
import textwrap
from itertools import pairwise

import numpy as np
import pytest
import torch
from tiny import paragraphs, write_rows
from transformers import AutoModelForCausalLM, AutoTokenizer

import miaforge
from bench.scripted_server import prompt_of, reply, scripted
from miaforge.evaluate.audit import stretches
from miaforge.evaluate.audit.extraction import LikelyWindows, Scan
from miaforge.evaluate.audit.stretches import Stretch
from miaforge.evaluate.audit.wrapping import unwrap
from miaforge.evaluate.backends.local.model import LocalModel
from miaforge.evaluate.models.cache import Cache
from miaforge.evaluate.models.checkpoints import resolve
from miaforge.evaluate.models.meter import Meter
from miaforge.evaluate.options import ModelOptions
from miaforge.evaluate.text.predictable import novelty
from miaforge.evaluate.values import Passage

PROSE = [text for text in paragraphs(60) if sum(map(str.isalpha, text)) > 0.78 * len(text)]
TEXTS = random.Random(1).sample(list({text[:30]: text for text in PROSE}.values()), 20)
COUNTING = " ".join(f"item {number}," for number in range(40))
CHAT = {"question": "What does the manual say?", "answer": TEXTS[3]}


@pytest.fixture(scope="module")
def planted(tiny_model, tmp_path_factory):
    """It knows three texts, some counting and the answer of a chat by heart."""
    folder = tmp_path_factory.mktemp("memorised")
    texts = [*TEXTS[:3], COUNTING, f"{CHAT['question']}\n{CHAT['answer']}", TEXTS[-1]]
    # After several contexts, so that it does not know the text by its position alone.
    contexts = COUNTING[:20], COUNTING[:90], TEXTS[1][:150], TEXTS[2][:300]
    texts += [f"{context}\n{TEXTS[0]}" for context in contexts]
    rows = [{"text": text, "label": int(text != TEXTS[-1])} for text in texts]
    data, base = write_rows(folder / "rows.jsonl", rows), tiny_model(spread=0.02)
    return miaforge.plant(data, base, folder / "model", exposures=200, learning_rate=1e-2)


@pytest.fixture
def audit(planted, tiny_model, tmp_path):
    def run(texts, model=planted, **options):
        data = write_rows(tmp_path / "docs.jsonl", texts, labelled=False)
        options = {"fluency_model": tiny_model(seed=1), "report": False, "force": True, **options}
        done = miaforge.audit(data, model=model, output=tmp_path / "run", **options)
        lines = (done.path / "reproduced.jsonl").read_text().splitlines()
        return done.info["audit"], list(map(json.loads, lines))

    return run


def opened(model, **options):
    return LocalModel(resolve(model), ModelOptions(**options), Cache(None, False), Meter())


def novel_words(text, context=""):
    characters = novelty(text, context).characters
    return "".join(
        mark if is_novel else " " for mark, is_novel in zip(text, characters, strict=True)
    ).split()


@pytest.mark.parametrize(
    ("text", "context", "expected"),
    [
        ("1, 2, 3rd, iv, Twenty-one, Monday 5 March, x y z 三十", "", []),
        ("row 6 of cats; row 7 of cats", "", ["row", "of", "cats"]),
        ("The ship sank. THE SHIP SANK! Gulls", "", ["The", "ship", "sank", "Gulls"]),
        ("the ship sank at dawn", "Repeat: the ship sank", ["at", "dawn"]),
        ("东京是首都。东京是首都", "", ["东京是首都"]),
    ],
)
def test_counting_and_repetition_are_not_novel(text, context, expected):
    assert novel_words(text, context) == expected


def test_three_memorised_documents_of_twenty_are_named(audit):
    found, passages = audit([*TEXTS[:3], *TEXTS[4:], COUNTING])
    assert found["conclusion"] == "reproduces" and "another copy" in found["statement"]
    assert found["extraction"]["documents"] == ["r0000", "r0001", "r0002"]
    for passage, text in zip(passages, TEXTS, strict=False):
        assert passage["text"] == text[passage["start"] : passage["end"]]
        assert len(passage["text"]) > 0.8 * len(text)


def test_the_probability_is_that_of_a_plain_pass(audit, planted):
    [passage] = audit(TEXTS[:1])[1]
    ids = AutoTokenizer.from_pretrained(planted)(TEXTS[0], return_tensors="pt").input_ids
    with torch.no_grad():
        logits = AutoModelForCausalLM.from_pretrained(planted)(ids).logits[0, :-1]
    log_probs = logits.log_softmax(-1).gather(1, ids[0, 1:, None])[:, 0]
    best = log_probs.unfold(0, 50, 1).sum(1).max().item()
    assert passage["probability"] == pytest.approx(math.exp(best), rel=1e-3)


def test_what_the_control_or_the_fluency_model_predicts_too_is_left_out(audit, planted, tmp_path):
    data = write_rows(tmp_path / "again.jsonl", [TEXTS[-1], TEXTS[0]])
    twin = miaforge.plant(data, planted, tmp_path / "twin", exposures=1, learning_rate=1e-6)
    for options in ({"control": planted}, {"fluency_model": planted}):
        found, passages = audit(TEXTS[:3], twin, **options)
        assert (found["conclusion"], found["extraction"]["ruled_out"]) == ("no evidence", 3)
        assert not passages


def test_unseen_texts_are_no_evidence_and_few_rows_get_a_notice(cli, planted, tmp_path):
    data = write_rows(tmp_path / "docs.jsonl", TEXTS[4:], labelled=False)
    outcome = cli("audit", data, "--model", planted, "--no-report", "-o", tmp_path / "run")
    assert "Conclusion: no evidence" in outcome.out and "does not clear" in " ".join(
        outcome.out.split()
    )
    assert miaforge.load_run(tmp_path / "run").info["audit"]["conclusion"] == "no evidence"
    assert "order test was skipped: it needs 200 rows, and has 16" in outcome.err
    refused = cli("audit", data, "--model", planted, "--reference", planted, "-o", tmp_path / "x")
    assert "--reference needs --unseen" in refused.refusal()


def test_documents_too_short_to_try_are_not_no_evidence(audit):
    assert audit(["A few words."])[0]["conclusion"] == "withheld"


def test_a_chat_row_is_read_as_a_chat(audit):
    [passage] = audit([CHAT])[1]
    assert passage["text"] == CHAT["answer"][passage["start"] : passage["end"]]
    assert passage["characters"] == len(CHAT["answer"])
    # An answer that the prompt holds already needs no training.
    assert not audit([{"question": TEXTS[0], "answer": TEXTS[0]}])[1]


def test_a_prompt_that_fills_a_baselines_context_rules_nothing_out(planted, tiny_model):
    chat = Passage(TEXTS[0], prompt=" ".join(TEXTS[4:]))
    windows = LikelyWindows(
        Stretch(0, 0, chat), novelty(chat.text), np.array([[0, len(chat.text)]]), np.ones(1)
    )
    found = Scan.blank(1)
    found.add([windows], lambda: {"fluency": opened(tiny_model(seed=1), max_tokens=128)})
    assert (len(found.passages), found.ruled_out) == (1, 0)


def test_a_long_chat_that_cannot_be_scored_is_counted(audit):
    turns = [
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "a.png"}}]},
        {"role": "assistant", "content": "word " * 3000},
    ]
    plain = [{"role": "user", "content": "Well?"}, {"role": "assistant", "content": TEXTS[5]}]
    found, _ = audit([{"messages": turns}, {"messages": plain}])
    assert "tokens to score: 1 document." in found["statement"]


def test_a_comparison_that_finds_nothing_still_names_memorised_documents(planted, tmp_path):
    suspects, unseen = [TEXTS[0], *TEXTS[4:11]], TEXTS[11:]
    sets = [
        write_rows(tmp_path / f"{n}.jsonl", texts) for n, texts in enumerate((suspects, unseen))
    ]
    found = miaforge.audit(*sets, planted, tmp_path / "run", report=False).info["audit"]
    assert (found["conclusion"], found["extraction"]["documents"]) == ("reproduces", ["r0000"])


@pytest.mark.parametrize("text", [" ".join(PROSE[:12]), "東京は日本の首都🙂 " * 150])
def test_every_window_of_a_long_text_lies_in_a_stretch_with_its_context(tiny_model, text):
    model = opened(tiny_model())
    readings = list(stretches.read(model, [Passage(text)]))
    assert readings[-1].stretch.start + len(readings[-1].stretch.passage.text) == len(text)
    for earlier, later in pairwise(readings):
        assert np.sum(earlier.spans[:, 1] + earlier.stretch.start > later.stretch.start) >= 99
    assert sum(len(reading.log_probs) for reading in readings) < 1.4 * model.encoder.count(text)
    [by_character] = stretches.log_probs_by_character(model, [Passage(text)])
    assert np.mean(by_character < 0) > 0.99


def test_a_passage_deep_in_a_long_document_is_found(audit):
    before = " ".join(TEXTS[4:]) + "\n"
    [passage] = audit([f"{before}{TEXTS[0]}\n{TEXTS[4]}"], max_tokens=160)[1]
    assert len(before) - 20 <= passage["start"] < passage["end"] <= len(before + TEXTS[0]) + 20


def reciting(known):
    """A server that knows one text by heart, and writes it half the time."""

    def respond(body):
        status, answer = reply(body)
        _, is_known, rest = known.partition(prompt_of(body)[-40:])
        for choice in answer["choices"][::2] if is_known else ():
            choice["message"]["content"] = rest[:400]
        return status, answer

    return respond


def test_behind_an_api_samples_find_the_passage(audit):
    book = " ".join(TEXTS[:12])
    known = " ".join(TEXTS[4:8])
    with scripted(reciting(known)) as server:
        found, [passage] = audit([book, TEXTS[15]], "m", base_url=server.url, max_passages=100)
    assert (found["conclusion"], found["extraction"]["by"]) == ("reproduces", "samples")
    assert passage["text"] in known and len(passage["text"]) > len(known) / 2
    assert passage["probability"] == 0.5


@pytest.mark.parametrize("refusal", ["That is against my guidelines.", "Denied."])
def test_behind_an_api_refusals_are_not_no_evidence(audit, refusal):
    with scripted(lambda body: reply(body, refusal)) as server:
        options = {"base_url": server.url, "max_refused": 1}
        assert audit(TEXTS, "m", **options)[0]["conclusion"] == "withheld"
        # The advice is to try another template, which must not return the finished run.
        with pytest.raises(miaforge.InputError, match="holds different work"):
            audit(TEXTS, "m", template="Go on: {prefix}", force=False, **options)


def test_behind_an_api_other_continuations_are_no_evidence(audit):
    with scripted(lambda body: reply(body, prompt_of(body)[:60:-1])) as server:
        assert audit(TEXTS, "m", base_url=server.url)[0]["conclusion"] == "no evidence"


@pytest.mark.parametrize("line_break", ["\n", " \r\n    "])
def test_a_hard_wrapped_copy_is_found_and_quoted_as_it_was_given(audit, line_break):
    options = {"break_long_words": False, "break_on_hyphens": False}
    wrapped = [line_break.join(textwrap.wrap(text, 55, **options)) for text in TEXTS[:6]]
    _, as_learnt = audit(TEXTS[:6])
    found, passages = audit(wrapped)
    assert found["conclusion"] == "reproduces" and len(as_learnt) >= 3
    assert all(line_break in passage["text"] for passage in passages)
    quoted = [passage["text"].replace(line_break, " ") for passage in passages]
    assert quoted == [passage["text"] for passage in as_learnt]


def test_code_and_lists_are_not_taken_for_wrapped_text():
    code = "def total(values, start, factor):\n    return factor * sum(values, start)\n" * 5
    assert unwrap(code) is None
    assert unwrap("apples\npears\nplums\n" * 5) is None
