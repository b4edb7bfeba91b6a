"""TÜLU Mix: first exchanges of the TÜLU v1 mixture against sources that were left out of it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from miaforge.builders.lengths import Ruler
from miaforge.builders.matched import add_matched_subset
from miaforge.builders.matching import Matching
from miaforge.builders.pool import Pool
from miaforge.builders.shared_prompts import SHARED_PROMPT, PromptSearch
from miaforge.builders.tulu.catalog import MEMBERS, MIXTURE, ORIGINS, SOURCES
from miaforge.builders.tulu.formats import Exchange, read_exchanges
from miaforge.builders.tulu.wrapping import (
    SCAFFOLDING,
    Style,
    chance,
    wrap,
    wrap_with_shots,
    wrapping_of,
)
from miaforge.core.benchmark import BenchmarkWriter
from miaforge.core.chat import Chat
from miaforge.core.errors import InputError
from miaforge.core.hashing import digests, hex_ids
from miaforge.core.manifest import LabelScope, Provenance
from miaforge.core.readers.batches import as_batches
from miaforge.core.readers.sources import Source
from miaforge.core.readers.tables import TextRow

_SCOPE = LabelScope(
    statement="These labels hold for models fine-tuned on the TÜLU v1 mixture: TÜLU 1, once "
    "recovered from its weight differences, and TÜLU 1.1.",
    models=[
        *(f"allenai/tulu-{size}b" for size in (7, 13, 30, 65)),
        "allenai/tulu-v1-llama2-*",
    ],
)


def fill_tulu(
    chosen: list[str],
    files: dict[str, list[Source]],
    keep_shared_prompts: bool,
    ruler: Ruler,
    matching: Matching,
    writer: BenchmarkWriter,
) -> Provenance:
    prompts = None if keep_shared_prompts else PromptSearch(SCAFFOLDING)
    reader = _Reader(chosen, files, matching.seed, writer.scratch, prompts)
    members, nonmembers = (
        Pool(writer.scratch, name, ruler, matching.seed, kind_of=wrapping_of)
        for name in ("members", "non-members")
    )
    nonmembers.add(as_batches(reader.nonmembers()))
    members.add(as_batches(reader.members()))
    if missing := [name for name in chosen if not reader.counts[name]]:
        raise InputError(
            f"the files hold no usable row of {', '.join(missing)}; "
            f"pass --without {','.join(missing)} to go on"
        )
    provenance = Provenance(
        sources=[
            file.record(name).model_copy(update={"license": ORIGINS[name].license})
            for name in files
            for file in files[name]
        ],
        labels_hold_for=_SCOPE,
        drops=reader.drops,
        notes=_notes(chosen, reader.raw_members, keep_shared_prompts),
    )
    unfit = {SHARED_PROMPT: prompts.found()} if prompts else None
    add_matched_subset(members, nonmembers, ruler, matching, writer, provenance, unfit)
    return provenance


@dataclass
class _Reader:
    chosen: list[str]
    files: dict[str, list[Source]]
    seed: int
    scratch: Path
    prompts: PromptSearch | None
    drops: Counter[str] = field(default_factory=Counter)
    counts: Counter[str] = field(default_factory=Counter)
    raw_members: set[str] = field(default_factory=set)

    def nonmembers(self) -> Iterator[TextRow]:
        # A non-member is wrapped as a row of some member source would be.
        styles = [style for name in self.chosen if (style := ORIGINS[name].style)]
        for name in (name for name in self.chosen if name not in MEMBERS):
            for exchange in self._read(name):
                if row := self._row(name, exchange, styles):
                    if self.prompts:
                        self.prompts.expect(exchange.instruction, exchange.input)
                    yield row

    def members(self) -> Iterator[TextRow]:
        for origin in (name for name in (MIXTURE, *MEMBERS) if name in self.files):
            for exchange in self._read(origin):
                if self.prompts:
                    asked = f"{exchange.instruction} {exchange.input}"
                    self.prompts.meet(exchange.turns or [asked, exchange.output])
                name = _dataset_of(exchange) if origin == MIXTURE else origin
                if name not in self.chosen:
                    self.drops["members: source not chosen"] += 1
                elif origin == MIXTURE and name in self.files:
                    self.drops["members: source given as a file of its own"] += 1
                elif row := self._row(name, exchange, [ORIGINS[name].style or "bare"]):
                    if not exchange.processed:
                        self.raw_members.add(name)
                    yield row

    def _read(self, name: str) -> Iterator[Exchange]:
        return read_exchanges(name, self.files[name], self.seed, self.scratch, self.drops)

    def _row(self, name: str, exchange: Exchange, styles: list[Style]) -> TextRow | None:
        prompt, response = exchange.instruction, exchange.output
        if not prompt.strip() or not response.strip():
            self.drops[f"{name}: no user turn with an answer"] += 1
            return None
        if exchange.shots is not None:
            prompt, response = (
                wrap_with_shots(prompt, exchange.shots, exchange.input),
                response.strip(),
            )
        elif not exchange.processed:
            draws = chance(self.seed, prompt, exchange.input, response)
            prompt, response = wrap(prompt, exchange.input, response, draws.choice(styles), draws)
        self.counts[name] += 1
        # Answers to one prompt, and instances of one task, must share a fold.
        shared = exchange.task or " ".join(f"{exchange.instruction} {exchange.input}".split())
        return TextRow(
            exchange.place,
            Chat.of_exchange(prompt, response).text,
            exchange.id,
            group=hex_ids(digests([shared]))[0],
            prompt=prompt,
            response=response,
            source=name,
        )


def _dataset_of(exchange: Exchange) -> str:
    if exchange.dataset not in MEMBERS:
        raise InputError(
            f"{exchange.place}: dataset {exchange.dataset!r} is not part of the TÜLU v1 mixture "
            f"({', '.join(MEMBERS)})"
        )
    return str(exchange.dataset)


def _notes(chosen: list[str], raw_members: set[str], keep_shared_prompts: bool) -> list[str]:
    notes = [
        "The mix is for non-commercial use. The source decides the label, so style alone may "
        "tell the classes apart: read any AUROC beside its blind baseline."
    ]
    if raw_members:
        notes.append(
            f"Members from raw files ({', '.join(sorted(raw_members))}) were formatted anew and "
            "may not be the strings that the models were trained on."
        )
    if left_out := [name for name in SOURCES if name not in chosen]:
        notes.append(f"Sources left out: {', '.join(left_out)}.")
    if keep_shared_prompts:
        notes.append("As in the paper, non-members may have prompts that the models trained on.")
    return notes
