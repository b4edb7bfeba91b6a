"""The Pile's truncate, complete and relative splits."""

from dataclasses import asdict
from functools import partial
from typing import TypedDict, Unpack

from miaforge.builders.pile import recipe as pile
from miaforge.builders.pile.build import fill_pile
from miaforge.building import build_benchmark, overlap_filter
from miaforge.core.benchmark import Benchmark
from miaforge.core.cluster import Cluster, open_workers
from miaforge.core.options import Integers, Names, PathLike, Paths, at_least, worker_count
from miaforge.core.sources import Source, find_sources


class _Placement(TypedDict, total=False):
    """Not among the named parameters, which a stranger's manifest may set in `rebuild`."""

    scheduler: str | None


def build_pile(
    train: Paths = pile.HUB_COPY,
    test: Paths = pile.HUB_COPY,
    *,
    output: PathLike,
    split: Names = pile.METHODS,
    domains: Names = pile.DOMAINS,
    bins: pile.Bins = pile.BINS,
    seeds: Integers = pile.SEEDS,
    min_per_class: int | None = None,
    max_per_class: int = pile.MAX_PER_CLASS,
    recipe: str = "default",
    shards: int | None = None,
    overlap_corpus: Paths | None = None,
    overlap_ngram: int | None = None,
    max_overlap: float | None = None,
    overlap_text_column: str | None = None,
    workers: int | None = None,
    force: bool = False,
    **placement: Unpack[_Placement],
) -> Benchmark:
    """Build a subset for each split method, domain, length bin and seed, in one pass.

    Members come from `train` and non-members from `test`. Of a Hub dataset named by its id,
    one train shard is read unless `shards` asks for more. With `scheduler`, the workers of that
    Dask cluster read the train shards. docs/pile.md has the rules.
    """
    at_least(1, shards=shards)
    chosen = pile.PileRecipe.parse(
        split, domains, bins, seeds, min_per_class, max_per_class, recipe
    )
    test_files = find_sources(test, hub_pattern="test.jsonl*")
    inputs = _train_files(train, shards), test_files, chosen, worker_count(workers)
    overlap = overlap_filter(
        overlap_corpus, overlap_ngram, max_overlap, overlap_text_column, workers
    )
    with open_workers(**placement) as readers:
        cluster = readers if isinstance(readers, Cluster) else None
        fill = partial(fill_pile, *inputs, cluster)
        return build_benchmark("pile", asdict(chosen), fill, output, force, overlap)


def _train_files(train: Paths, shards: int | None) -> list[Source]:
    if shards is None:
        return find_sources(train, hub_pattern="train/00.jsonl*")
    return find_sources(train, hub_pattern="train/*")[:shards]
