import itertools
from functools import cache

import pytest

import miaforge


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    from tiny import save_model

    @cache
    def make(architecture="gpt_neox", **options):
        return save_model(tmp_path_factory.mktemp(architecture), architecture, **options)

    return make


@pytest.fixture
def score(tmp_path):
    """Run attacks on some texts, on the CPU and with no cache unless asked."""
    from tiny import write_rows

    numbers = itertools.count()

    def run(texts, model, attacks="loss", **options):
        number = next(numbers)
        data = write_rows(tmp_path / f"rows{number}.jsonl", texts)
        options = {"device": "cpu", "cache": "cache_dir" in options, "report": False, **options}
        return miaforge.run_attacks(
            data, model, tmp_path / f"run{number}", attacks=attacks, **options
        )

    return run
