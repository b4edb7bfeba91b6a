"""How much of the allowed concurrency a run keeps in use against a slow server."""

import random
import tempfile
import time
from pathlib import Path

import pyarrow.parquet as pq

from bench.measure import run_cli
from bench.scoring import as_table, pile_texts
from bench.scripted_server import reply, scripted

# Concurrency, rows, and the most samples that the server gives in a reply.
CASES = [(8, 400, 50), (32, 1600, 50), (16, 16, 1)]
LATENCY = (0.25, 0.75)  # seconds


def main():
    print(f"50 samples a row; each reply takes {LATENCY[0]} to {LATENCY[1]} s")
    print("concurrency  rows  samples a reply  requests  seconds  in use  (whole command)")
    for concurrency, rows, most in CASES:

        def respond(body, most=most):
            ready = time.perf_counter() + random.Random(body["seed"]).uniform(*LATENCY)
            answer = reply(body, count=min(most, body.get("n", 1)))
            time.sleep(max(0, ready - time.perf_counter()))
            return answer

        with tempfile.TemporaryDirectory() as name, scripted(respond) as server:
            folder = Path(name)
            pq.write_table(as_table(pile_texts(64, rows)), folder / "rows.parquet")
            cost = run_cli(
                *("evaluate", folder / "rows.parquet", "--model", "slow", "--base-url", server.url),
                *("--concurrency", concurrency, "--cache-dir", folder, "-o", folder / "run"),
            )
        starts, ends = zip(*server.spans, strict=True)
        seconds, busy = max(ends) - min(starts), (sum(ends) - sum(starts)) / concurrency
        print(
            f"{concurrency:11}  {rows:4}  {most:15}  {len(starts):8}  {seconds:7.1f}  "
            f"{busy / seconds:6.0%}  ({busy / cost.seconds:.0%} of {cost.seconds:.1f} s)"
        )


if __name__ == "__main__":
    main()
