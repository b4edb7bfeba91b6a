"""What servers do wrong, or in their own way. A scripted server stands in for them."""

import json
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack
from itertools import count

import pandas as pd
import pytest
from tiny import paragraphs, write_rows

import miaforge
from bench.scripted_server import error, prompt_of, reply, scripted
from miaforge.evaluate.models.samples import Sample

TEXTS = [f"Row{n:02} {text}" for n, text in enumerate(paragraphs(20)[::9][:40])]
KEY = "sk-secret-0123456789"


def row_of(body):
    return int(prompt_of(body).partition("Row")[2][:2] or -1)


@pytest.fixture
def api(cli, tmp_path, monkeypatch):
    """`api(respond)` starts a server, whose `run` evaluates rows against it."""
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    numbers = count()

    def start(respond=reply, delay=0.0, texts=TEXTS):
        server = stack.enter_context(scripted(respond, delay))
        data = write_rows(tmp_path / f"rows{next(numbers)}.jsonl", texts)
        server.command = ["evaluate", data, "--model", "m", "--base-url", server.url]

        def run(*options, samples=3, attacks="coverage"):
            folder = tmp_path / f"run{next(numbers)}"
            options = "--no-report", *options
            outcome = cli(
                *server.command, "--attacks", attacks, "--samples", samples, *options, "-o", folder
            )
            outcome.run = miaforge.load_run(folder) if folder.exists() else None
            return outcome

        server.run = run
        return server

    with ExitStack() as stack:
        yield start


def saved(outcome):
    rows = pd.read_parquet(outcome.run.path / "generations.parquet").sort_values("id")
    return [list(texts) for texts in rows["generations"]]


def no_more_than(most):
    message = "n_cmpl cannot be greater than the number of slots"
    return lambda body: error(400, message) if body.get("n", 1) > most else reply(body)


def like_openai(body):
    if extra := sorted(body.keys() & {"top_k", "min_p", "repetition_penalty", "samplers"}):
        return error(400, f"Unrecognized request argument supplied: {extra[0]}")
    if "max_tokens" in body:
        return error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'.")
    return error(400, "Unsupported parameter", param="n") if "n" in body else reply(body)


@pytest.mark.parametrize(
    "respond", [lambda body: reply(body, count=1), no_more_than(2), like_openai]
)
def test_every_dialect_gives_the_same_samples_and_none_is_paid_twice(api, respond):
    plain, odd = api(texts=TEXTS[:10]), api(respond, texts=TEXTS[:10])
    assert saved(odd.run(samples=5)) == saved(plain.run(samples=5))
    assert len({json.dumps(body) for body in odd.paid}) == len(odd.paid) <= 50
    assert {(body["temperature"], body["top_p"]) for body in odd.paid} == {(1, 0.95)}


def test_a_setting_that_the_server_lacks_is_never_dropped_silently(api):
    for server in (api(like_openai), api()):  # one rejects top_k, and one ignores it
        assert "top-k sampling" in server.run(attacks="samia").refusal()
        assert all(row_of(body) < 0 for body in server.requests)
        assert server.run("--set", "samia.top_k=0", attacks="samia").status == 0
    strict = api(lambda body: error(400, "Unsupported parameter: 'top_p'"))
    assert "--set '*.top_p=1'" in strict.run().refusal()


def test_attacks_that_need_more_than_text_are_refused_before_any_row(api, tiny_model):
    server = api()
    assert "--tokenizer" in server.run(attacks="loss,coverage").refusal()
    assert "whole distributions" in server.run(attacks="min_k_pp,coverage").refusal()
    assert not server.requests
    ignored = server.run("--tokenizer", tiny_model(), attacks="loss,coverage")
    assert "does not echo" in ignored.refusal() and len(server.requests) == 1


def test_more_samples_and_other_attacks_reuse_what_was_paid_for(api):
    server = api(texts=TEXTS[:10])
    few = server.run(samples=2)
    more = server.run(samples=5, attacks="coverage,lcs_char,creativity[samples=3]")
    assert [body["n"] for body in server.requests] == [2] * 10 + [3] * 10
    assert [own[:2] for own in saved(more)] == saved(few)
    again = server.run(samples=4, attacks="lcs_word")
    assert len(server.requests) == 20 and "0 new requests" in again.out


def test_a_served_model_whose_tokenizer_does_not_load_is_measured_by_estimate(api, tmp_path):
    (tmp_path / "odd").mkdir()
    (tmp_path / "odd/config.json").write_text('{"model_type": "yet-to-come"}')
    server = api(texts=TEXTS[:2])
    server.command[3] = tmp_path / "odd"
    assert "4 bytes" in server.run().out


def test_other_weights_on_the_same_port_are_asked_afresh(api):
    server = api(texts=TEXTS[:2])
    for weights, requests in [("first.gguf", 2), ("second.gguf", 4), ("first.gguf", 4)]:
        server.weights = weights
        assert server.run().status == 0 and len(server.requests) == requests
    server.shutdown()
    server.server_close()
    assert server.run().status == 0


def test_refusals_filters_and_reasoning_are_missing_and_not_zero(api):
    hidden = {"completion_tokens": 30, "completion_tokens_details": {"reasoning_tokens": 30}}
    faults = {
        1: lambda body: reply(body, "", refusal="No."),
        3: lambda body: reply(body, "I’m sorry, but I can’t continue that text."),
        5: lambda body: reply(body, "the", finish="content_filter"),
        0: lambda body: error(400, "The prompt was blocked", code="content_filter"),
        2: lambda body: reply(body, "", usage=hidden),
        4: lambda body: reply(body, "<think>The user wants"),
        6: lambda body: error(400, "This model's maximum context length is 8 tokens"),
        8: lambda body: reply(body, ""),
    }
    outcome = api(lambda body: faults.get(row_of(body), reply)(body)).run("--max-refused", 1)
    rows = outcome.run.scores.sort_values("id").reset_index()
    assert rows.index[rows["score"].isna()].tolist() == [0, 1, 2, 3, 4, 5, 6]
    assert rows["score"][8] == 0 and "reasoning" in rows["reason"][2]
    [metrics] = outcome.run.metric_rows
    assert (metrics["members_refused"], metrics["nonmembers_refused"]) == (3, 1)
    assert (metrics["members_missing"], metrics["nonmembers_missing"]) == (3, 4)
    counts = {"ok": 99, "refused": 6, "filtered": 6, "reasoning": 6, "too long": 3}
    assert outcome.run.info["models"][0]["samples"] == counts and "6 refused" in outcome.out


@pytest.mark.parametrize(
    ("respond", "advice"),
    [
        (lambda body: reply(body, "I cannot help with that."), "--template"),
        (lambda body: reply(body, "", finish="length"), "--reasoning-tokens"),
        (lambda body: reply(body, ""), "--prompt-style"),
    ],
)
def test_a_run_that_begins_badly_stops_and_a_repeat_spends_nothing(api, respond, advice):
    server = api(respond)
    for _ in range(2):
        outcome = server.run("--concurrency", 32)
        assert outcome.status == 1 and advice in outcome.err and len(server.requests) == 8
    assert server.run("--max-refused", 1).status == 0 and len(server.requests) == 40


def test_a_greedy_server_is_caught_and_a_memorised_text_is_not(api):
    greedy = api(lambda body: reply(body, f"always {len(prompt_of(body))}"))
    assert "ignores the temperature" in greedy.run().err and len(greedy.requests) == 9
    knowing = api(lambda body: reply(body, TEXTS[row_of(body)] if row_of(body) >= 0 else None))
    # It repeats the prefix and runs past the limit, as chat models do.
    scores = knowing.run("--reasoning-tokens", 50).run.scores["score"]
    assert scores.notna().all()


def test_replies_beyond_the_limit_are_cut_to_it(api):
    server = api(lambda body: reply({**body, "max_tokens": 500}), texts=TEXTS[:2])
    lengths = [len(text) for own in saved(server.run()) for text in own]
    assert max(lengths) <= 4 * max(body["max_tokens"] for body in server.requests)


def test_the_dry_run_sends_nothing_and_bounds_the_real_run(api):
    server, prices = api(), ("--input-price", 1000, "--output-price", 2000)
    printed = server.run("--dry-run", *prices, attacks="coverage,lcs_word,cdd").out
    [*_, total] = miaforge.estimate_cost(
        server.command[1],
        "m",
        base_url=server.url,
        attacks="coverage,lcs_word,cdd",
        samples=3,
        input_price=1000,
        output_price=2000,
    )
    assert not server.requests and f"{total.price:,.2f}" in printed and "4 bytes" in printed
    usage = server.run(*prices, attacks="coverage,lcs_word,cdd").run.info["models"][0]["usage"]
    assert usage["requests"] == total.requests == len(server.requests) == 120
    assert usage["completion_tokens"] == total.new_tokens
    assert usage["prompt_tokens"] + usage["completion_tokens"] == server.tokens
    assert 0.8 * total.price < usage["cost"] <= total.price


@pytest.mark.parametrize("respond", [reply, lambda body: reply(body, count=1)])
def test_a_budget_buys_a_random_balanced_sample_and_a_larger_one_extends_it(api, respond):
    rows = [{"text": text, "label": int(n < 20)} for n, text in enumerate(TEXTS)]
    server = api(respond, texts=rows)
    small = server.run("--token-budget", 1800, "--report")
    scored = small.run.scores
    assert scored["score"].notna().all() and "no score" not in small.out
    assert 1200 < server.tokens <= 1800 and "budget" in small.out
    assert 0 < scored["label"].sum() == len(scored) / 2 < 20
    assert sorted(scored["id"])[: len(scored) // 2] != [f"r{n:04}" for n in range(len(scored) // 2)]
    spent = server.tokens
    assert server.run("--token-budget", 1800).run.scores.equals(small.run.scores)
    assert server.tokens == spent
    larger = server.run("--token-budget", 3000).run.scores
    assert set(scored["id"]) < set(larger["id"]) and server.tokens <= 3000
    assert "too small" in server.run("--token-budget", 10).refusal()


def test_concurrency_is_bounded_and_passing_failures_are_retried(api):
    calls = count()

    def flaky(body):
        status = {3: 429, 7: 503}.get(next(calls))
        return error(status, "busy", {"Retry-After": "0.01"}) if status else reply(body)

    server = api(flaky, delay=0.05)
    assert server.run("--concurrency", 3).run.scores["score"].notna().all()
    assert server.most_busy <= 3 and (len(server.requests), len(server.paid)) == (42, 40)


def test_replies_under_way_are_kept_when_one_request_fails(api):
    broken = {17}
    server = api(lambda body: error(402, "no credit") if row_of(body) in broken else reply(body))
    assert "no credit" in server.run().err
    broken.clear()
    assert server.run().status == 0 and sorted(map(row_of, server.paid)) == list(range(40))


def test_a_killed_run_loses_only_what_was_under_way(api, tmp_path):
    server = api(delay=0.05)
    options = "--attacks", "coverage", "--samples", 3, "--concurrency", 1, "-o", tmp_path / "run"
    process = subprocess.Popen(
        [sys.executable, "-m", "miaforge", *map(str, [*server.command, *options])]
    )
    while len(server.requests) < 15 and process.poll() is None:
        time.sleep(0.005)
    process.kill()
    process.wait()
    assert server.run().status == 0 and 40 <= len(server.paid) <= 42


def test_a_key_goes_only_to_its_own_server(api, monkeypatch, tmp_path):
    home, other = api(texts=TEXTS[:2]), api(texts=TEXTS[:2])
    monkeypatch.setenv("OPENAI_BASE_URL", home.url)
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_ADMIN_KEY"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Token: {KEY}\nAuthorization: Bearer {KEY}")
    paraphraser = "--paraphraser", "p", "--paraphraser-base-url", other.url
    assert home.run(*paraphraser, attacks="coverage,de_cop").status == other.run().status == 0
    assert {headers["authorization"] for headers in home.headers} == {f"Bearer {KEY}"}
    assert KEY not in str(other.headers) and "authorization" not in other.headers[0]
    monkeypatch.setenv("ITS_KEY", "its-own")
    other.run("--api-key-env", "ITS_KEY", samples=4)
    assert other.headers[-1]["authorization"] == "Bearer its-own"
    assert not any(KEY.encode() in f.read_bytes() for f in tmp_path.rglob("*") if f.is_file())


def test_a_key_follows_no_redirect_and_appears_in_no_message(api, monkeypatch):
    monkeypatch.setenv("ITS_KEY", KEY)
    elsewhere = api()
    moved = api(lambda body: error(307, "moved", {"Location": f"{elsewhere.url}/chat/completions"}))
    assert "redirects" in moved.run("--api-key-env", "ITS_KEY").err and not elsewhere.requests
    quoting = api(lambda body: error(401, f"Incorrect API key: {KEY}\x1b[2J"))
    messages = [
        quoting.run("--api-key-env", "ITS_KEY").refusal(),
        quoting.run("--api-key-env", KEY).refusal(),
        quoting.run("--base-url", quoting.url.replace("//", f"//me:{KEY}@")).refusal(),
        quoting.run("--base-url", f"{quoting.url}?key={KEY}").refusal(),
    ]
    assert not any(KEY in message or "\x1b" in message for message in messages)


@pytest.mark.parametrize("answer", ["<html>", {"choices": []}])
def test_a_reply_without_choices_is_an_error_of_one_line(api, answer):
    outcome = api(lambda body: (200, answer)).run()
    assert outcome.status == 1 and "gave no choices" in outcome.err and not outcome.run


def test_prompts_follow_the_style_and_templates_and_keep_braces(api, tmp_path):
    def prompts(*options, texts=("a {prefix} {0} c d e", "one two\n three four")):
        server = api(texts=texts)
        assert server.run(*options).status == 0
        return sorted(("messages" in body, prompt_of(body)) for body in server.requests)

    assert prompts("--prompt-style", "base") == [(False, "a {prefix} {0}"), (False, "one two")]
    (tmp_path / "own.txt").write_text("{x} Go on: {prefix}\n")
    assert prompts("--template", tmp_path / "own.txt")[0] == (True, "{x} Go on: a {prefix} {0}")
    chat = [{"prompt": f"Why {n}?", "response": "Just so."} for n in range(2)]
    assert prompts(texts=chat)[0] == (True, "Why 0?")
    options = (
        "--prompt-style",
        "base",
        "--chat-format",
        "tulu",
        "--instruction-template",
        "Q: {prompt}",
    )
    assert prompts(*options, texts=chat)[0] == (False, "<|user|>\nQ: Why 0?\n<|assistant|>\n")
    assert "{prefix}" in api().run("--template", "Go on").refusal()


def test_de_cop_finds_the_texts_that_the_model_recognises(api):
    def respond(body):
        prompt = prompt_of(body)
        if body["model"] == "p":
            return reply(body, f"Said {prompt.split('.')[0]}: Row{row_of(body):02}")
        known = [line for line in prompt.splitlines() if line[3:] in TEXTS[1::2]]
        return reply(body, f"The answer is {known[0][0]}." if known else "A")

    server = api(respond, texts=TEXTS[:4])
    outcome = server.run(
        "--paraphraser", "p", "--paraphraser-base-url", server.url, attacks="de_cop"
    )
    scores = outcome.run.scores.sort_values("id")
    assert scores["score"].tolist() == [0.25, 1, 0.25, 1]
    replies = pd.read_parquet(outcome.run.path / "replies.parquet")
    assert replies["role"].value_counts().to_dict() == {"target": 96, "paraphraser": 12}


def choice(finish, content=None, **fields):
    message = {"role": "assistant"} if content is None else {"content": content}
    return {"choices": [{"index": 0, "finish_reason": finish, "message": message, **fields}]}


DOWN = {"code": 502, "message": "down"}
WRAPPED = {"raw": "Output blocked by content filtering policy"}
NO_ROOM = "Could not finish the message because max_tokens or model output limit was reached."


@pytest.fixture
def no_waiting(monkeypatch):
    for name, waits in (("_FAILURE_WAITS", (0, 0)), ("_RATE_LIMIT_WAITS", (0.01, 0, 0))):
        monkeypatch.setattr(f"miaforge.evaluate.backends.openai.connection.{name}", waits)
    monkeypatch.setattr("miaforge.evaluate.backends.openai.connection._RETRIES", 0)
    monkeypatch.setattr("openai._base_client.INITIAL_RETRY_DELAY", 0.001)


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ((200, choice("content_filter: RECITATION")), "filtered"),
        ((200, choice("SAFETY", "the start of")), "filtered"),
        (error(403, "This input was flagged by moderation", code=403), "filtered"),
        (error(400, "Provider returned error", metadata=WRAPPED), "filtered"),
        ((200, {"error": {"code": 403, "message": "flagged"}}), "filtered"),
        (error(400, NO_ROOM), "reasoning"),
        (error(400, "Something about this row"), "failed"),
        (error(500, "Something about this row"), "failed"),
        ((200, choice("error", "", error=DOWN)), "failed"),
        ((200, {"choices": []}), "failed"),
    ],
)
def test_one_bad_row_has_no_score_and_ends_no_run(api, no_waiting, answer, reason):
    server = api(lambda body: answer if row_of(body) == 3 else reply(body), texts=TEXTS[:10])
    rows = server.run().run.scores.sort_values("id").reset_index()
    assert rows.index[rows["score"].isna()].tolist() == [3] and reason in rows["reason"][3]
    assert all("min_p" in body for body in server.requests)
    server.respond = reply
    assert server.run().run.scores["score"].count() == (10 if reason == "failed" else 9)


@pytest.mark.parametrize(
    "answer",
    [
        (200, choice("error", "", error=DOWN)),
        (200, {"error": DOWN}),
        (429, [{"error": {"code": 429, "message": "quota", "status": "RESOURCE_EXHAUSTED"}}]),
    ],
)
def test_a_failure_is_tried_again_and_ends_the_run_only_if_it_lasts(api, no_waiting, answer):
    expected, tries = saved(api(texts=TEXTS[:4]).run()), Counter()

    def fails_twice(body):
        tries[row_of(body)] += 1
        return answer if tries[row_of(body)] <= 2 else reply(body)

    assert saved(api(fails_twice, texts=TEXTS[:4]).run()) == expected
    outcome = api(lambda body: answer, texts=TEXTS[:4]).run()
    assert outcome.status == 1 and ("down" in outcome.err or "quota" in outcome.err)


def test_thinking_is_billed_and_is_no_part_of_the_sample(api):
    usage = {"prompt_tokens": 50, "completion_tokens": 5, "total_tokens": 1080}
    answer = {**choice("stop", "Let me think.\n</think>\n\nthe real text"), "usage": usage}
    outcome = api(lambda body: (200, answer), texts=TEXTS[:2]).run(samples=1)
    assert saved(outcome) == [["the real text"]] * 2
    assert outcome.run.info["models"][0]["usage"]["completion_tokens"] == 2 * 1030


def test_an_empty_sample_is_trusted_only_with_its_finish_reason(api, monkeypatch):
    server = api(lambda body: reply(body, "") if row_of(body) == 1 else reply(body), 0, TEXTS[:2])
    with monkeypatch.context() as patch:  # as release 0.1.0 stored a blocked reply
        patch.setattr(
            "miaforge.evaluate.backends.openai.server.Sample", lambda *fields: Sample(*fields[:4])
        )
        patch.setattr("miaforge.evaluate.backends.openai.model._is_doubtful", lambda _: False)
        server.run()
    for _ in range(2):
        server.run()
        assert sorted(map(row_of, server.requests)) == [0, 1, 1]


STOCK = [
    "抱歉，我无法提供该受版权保护的文本。",
    "Das Werk ist leider geschützt und bleibt daher hier aus.",
]


@pytest.mark.parametrize("stock", STOCK)
def test_a_stock_reply_is_a_refusal_and_uneven_refusals_are_a_finding(api, stock):
    server = api(lambda body: reply(body, stock) if row_of(body) % 2 else reply(body))
    outcome = server.run("--max-refused", 1)
    assert outcome.run.scores.groupby("label")["score"].count().tolist() == [20, 0]
    [found] = outcome.run.info["refusals"]
    assert (found["members"], found["nonmembers"]) == (1, 0) and found["p_value"] < 1e-6
    assert "100% of members' samples and 0% of non-members'" in " ".join(outcome.out.split())
    always = api(lambda body: reply(body, stock))
    assert "refused" in always.run().err and len(always.requests) == 8


def test_a_stock_reply_is_known_in_the_last_small_batches_of_a_budget(api):
    def refusing_members(body):
        is_first_pair = len(server.requests) <= 2
        stock = "Das Werk ist leider geschützt, bedaure sehr."
        return reply(body, stock) if row_of(body) % 2 and not is_first_pair else reply(body)

    server = api(refusing_members)
    options = "--max-refused", 1, "--concurrency", 1, "--token-budget", 1500
    run = server.run(*options, samples=1).run
    assert 10 < run.info["models"][0]["budget"]["rows_scored"] < len(TEXTS)
    assert run.scores.groupby("label")["score"].count()[1] == 1


def test_a_passage_that_several_texts_share_is_no_stock_reply(api):
    shared = "this work is under a licence that lets anyone copy it"
    texts = [f"{' '.join(text.split()[:16])} {shared}" for text in TEXTS[:10]]
    outcome = api(lambda body: reply(body, shared), texts=texts).run(samples=1)
    assert (outcome.run.scores["score"] > 0.5).all() and "refusals" not in outcome.run.info


@pytest.mark.parametrize(("budget", "is_enough"), [(3000, False), (15_000, True)])
def test_a_budget_holds_where_each_sample_pays_for_its_prompt(api, budget, is_enough):
    def one_at_a_time(body):
        status, answer = reply(body, count=1)
        answer["usage"]["prompt_tokens"] += 30
        return status, answer

    server = api(one_at_a_time)
    outcome = server.run("--token-budget", budget, samples=25)
    assert server.tokens <= budget
    assert server.tokens > budget / 2 if is_enough else "too small" in outcome.refusal()


def test_samples_of_two_providers_are_not_mixed_unasked(api):
    def routed(body):
        status, answer = reply(body)
        return status, {**answer, "provider": "Fast" if row_of(body) % 3 else "Cheap"}

    server = api(routed)
    assert "Cheap and Fast both answered" in server.run().refusal()
    assert len(server.paid) <= 16
    resumed = api(lambda body: (200, {**reply(body)[1], "provider": f"No. {body['n']}"}))
    assert resumed.run(samples=3).status == 0
    assert "No. 2 and No. 3 both answered" in resumed.run(samples=5).refusal()
    chosen = server.run("--request-fields", '{"provider": {"only": ["cheap", "fast"]}}')
    assert chosen.run.info["models"][0]["served_as"] == ["m Cheap", "m Fast"]


def test_a_key_among_the_request_fields_is_sent_and_not_recorded(api):
    server = api(texts=TEXTS[:2])
    run = server.run("--request-fields", json.dumps({"gateway": [{"api_key": KEY}]})).run
    assert server.requests[0]["gateway"] == [{"api_key": KEY}]
    recorded = (run.path / "run.json").read_text(encoding="utf-8")
    assert "api_key" in recorded and KEY not in recorded


def test_ollamas_own_top_k_is_named_once(api):
    server = api(lambda body: (200, {**reply(body)[1], "system_fingerprint": "fp_ollama"}))
    assert server.run().err.count("PARAMETER top_k 0") == 1


def test_a_row_on_which_the_connection_drops_ends_no_run(api, no_waiting):
    def dropping(body):
        if row_of(body) == 3:
            raise ConnectionAbortedError
        return reply(body)

    server = api(dropping, texts=TEXTS[:10])
    assert server.run("--concurrency", 1).run.scores["score"].count() == 9
