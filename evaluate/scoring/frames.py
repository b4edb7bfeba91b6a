"""Scores as pandas frames, with no run folder. The last models stay loaded for the next call."""

import os
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from miaforge.core.console import notify
from miaforge.core.errors import InputError, first_line
from miaforge.evaluate.attacks.registry import choose_attacks
from miaforge.evaluate.inputs.rows import load_data
from miaforge.evaluate.models.cache import Cache
from miaforge.evaluate.options import RunOptions, Selection
from miaforge.evaluate.scoring.cells import EvaluationScores
from miaforge.evaluate.scoring.planner import Scores
from miaforge.evaluate.scoring.pool import ModelPool, Resolver
from miaforge.evaluate.scoring.run import PlannedRun
from miaforge.evaluate.scoring.token_table import TokenTable, TokenTableWithReference, token_frame

# At most one, under the settings that it was made with. Its resolver spares each call the Hub.
_loaded: dict[object, tuple[ModelPool, Resolver]] = {}
_one_call_at_a_time = threading.RLock()


def score_frame(texts: Any, model: Any, selection: Selection, options: RunOptions) -> pd.DataFrame:
    """A row for each text, and a column for each attack."""
    named = [] if options.attacks is None else choose_attacks(options.attacks, ())
    needs_labels = any(chosen.attack.learns for chosen in named)
    with _scored(_as_table(texts), model, selection, options, needs_labels) as (run, scores):
        cell = scores.cell(run.benchmark.data.subsets[0])
    for name, reason in run.skipped.items():
        notify(f"Skipped {name}, which {reason}.")
    _note_gaps(cell.scores)
    index = texts.index if isinstance(texts, pd.DataFrame | pd.Series) else None
    return pd.DataFrame(cell.scores.values.T, index=index, columns=list(cell.attacks))


def token_score_frame(texts: Any, model: Any, options: RunOptions) -> pd.DataFrame:
    """A row for each scored token."""
    if len(options.references) > 1:
        raise InputError("token_scores takes at most one reference")
    options = replace(
        options, attacks=TokenTableWithReference if options.references else TokenTable
    )
    with _scored(_as_table(texts), model, Selection(), options, False) as (run, scores):
        data = run.benchmark.data
        by_row = scores.scores.take([0], data.subsets[0].passages)
        _note_gaps(by_row)
        passages = [data.passages[index] for index in data.subsets[0].passages]
    frame = token_frame(passages, by_row.features[0].tolist())
    return frame if options.references else frame.drop(columns="reference_log_prob")


def unload() -> None:
    with _one_call_at_a_time:
        for pool, _ in _loaded.values():
            pool.close()
        _loaded.clear()


@contextmanager
def _scored(
    table: Any, model: Any, selection: Selection, options: RunOptions, needs_labels: bool
) -> Iterator[tuple[PlannedRun, EvaluationScores]]:
    data = load_data(table, options.columns, selection, labelled=None if needs_labels else False)
    if len(data.subsets) > 1:
        raise InputError(f"{data.name} has several subsets; pass the `rows(subset)` of one")
    with _one_call_at_a_time:
        pool, resolver = _loaded_for(options)
        options = replace(options, workers=1)  # a worker's model would not outlive the call
        try:
            run = PlannedRun(data, selection, model, None, options, pool=pool, resolver=resolver)
            if len(run.evaluations) > 1:
                raise InputError("this takes one model at a time; `run_attacks` takes several")
            [evaluation] = run.evaluations
            in_use = [model for _, model in evaluation.lineup.roles]
            pool.forget(lambda model: model not in in_use)
            evaluation.target.reset_counts()  # an earlier call must not bear on this one
            run.start()
            yield run, pool.in_one_dtype(lambda: run.score(evaluation)[0])
        finally:
            pool.meter.close()
            resolver.forget_local()
            # A model object goes back to its owner as it was, and a server's key may change.
            pool.forget(lambda model: model.checkpoint.model is not None or not model.has_weights)


def _loaded_for(options: RunOptions) -> tuple[ModelPool, Resolver]:
    cache = Cache(options.cache_dir, options.cache)
    key = cache.folder and cache.folder.absolute(), options.device
    if key not in _loaded:
        unload()
        _loaded[key] = ModelPool(cache, options.device), Resolver()
    return _loaded[key]


def _as_table(texts: Any) -> Any:
    """Tables and paths stay as they are. A list may hold strings, records or conversations."""
    if isinstance(texts, str):
        raise InputError("texts are a list, even of one string; for a file, pass a pathlib.Path")
    if isinstance(texts, os.PathLike | pd.DataFrame | Mapping) or hasattr(texts, "column_names"):
        return texts
    if not isinstance(texts, Iterable):
        raise InputError(f"texts are a list or a table, not {type(texts).__name__}")
    items = texts.to_pylist() if isinstance(texts, pa.Array | pa.ChunkedArray) else list(texts)
    kind = next((kind for kind in (dict, list) if items and isinstance(items[0], kind)), str)
    for position, item in enumerate(items):
        if not isinstance(item, kind):
            raise InputError(f"texts[{position}] is {item!r:.60}, not a {kind.__name__}")
    try:
        if kind is dict:
            return pa.Table.from_struct_array(pa.array(items))
        return pa.table({"text" if kind is str else "messages": items})
    except (pa.ArrowException, UnicodeError) as error:
        raise InputError(f"cannot read the texts: {first_line(error)}") from error


def _note_gaps(scores: Scores) -> None:
    """A frame has no place for why a score is missing, or for what part of a text it covers."""
    rows = scores.values.shape[1]
    reasons = Counter(reason for row in scores.reasons.T for reason in set(row) if reason)
    for reason, count in reasons.most_common():
        notify(f"{count:,} of {rows:,} texts lack a score: {reason}.")
    if cut := int(np.sum(scores.partial.any(axis=0))):
        notify(f"{cut:,} of {rows:,} texts were cut to fit the context.")
