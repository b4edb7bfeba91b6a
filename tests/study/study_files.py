"""Study files, rows and attacks for the tests."""

import json

import numpy as np
from tiny import paragraphs, write_rows

# Its behaviour is set by files beside it, which workers and other processes see too.
FRAGILE = """
import os, signal
from pathlib import Path
from miaforge import Attack, Likelihood

HERE = Path(__file__).parent

class Fragile(Attack):
    name = "fragile"

    def score(self, passage):
        stats = yield Likelihood(passage)
        if passage.text.startswith("zz"):
            if (HERE / "raise").exists():
                raise KeyError("no such thing")
            if (HERE / "kill").exists():
                (HERE / "kill").unlink()
                os.kill(os.getpid(), signal.SIGKILL)
        with (HERE / "scored").open("a") as log:
            log.write(f"{os.getpid()}\\n")
        return stats.log_likelihood
"""


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f'"{key}" = {toml(own)}' for key, own in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(toml, value))}]"
    return json.dumps(value, default=str)


def write_study(folder, **keys):
    file = folder / "study.toml"
    file.write_text("".join(f"{key} = {toml(value)}\n" for key, value in keys.items()))
    return file


def cut_rows(file, words, count=16, skip=0):
    """The same documents at any length. The last sorts after all others."""
    texts = [*paragraphs(40)[skip::7][: count - 1], "zz " + paragraphs(40)[3]]
    return write_rows(file, [" ".join(text.split()[:words]) for text in texts])


def fragile(folder):
    (folder / "fragile.py").write_text(FRAGILE)
    return str(folder / "fragile.py")


def assert_same_scores(found, expected):
    keys = ["model", "attack", "id"]
    found, expected = (own.sort_values(keys).reset_index(drop=True) for own in (found, expected))
    same = [*keys, "label", "group", "reason", "truncated"]
    assert len(found) and found[same].equals(expected[same])
    np.testing.assert_allclose(found["score"], expected["score"], rtol=1e-4, atol=1e-5)
