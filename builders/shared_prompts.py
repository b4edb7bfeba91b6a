"""Which non-members' prompts occur in the member pool, however either side was wrapped."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from miaforge.core.roc import Mask
from miaforge.validity.ngrams import NgramIndex

SHARED_PROMPT = "prompt occurs in the member pool"  # the reason for a drop
_RUN_WORDS = 8  # a longer prompt occurs if each of its runs of this many words does
_BATCH = 4096


class PromptSearch:
    """Take every non-member through `expect`, then every member's turns through `meet`.

    `scaffolding` is a pattern for the words that a template puts around a prompt.
    """

    def __init__(self, scaffolding: str | None = None) -> None:
        self._instructions, self._inputs = _Column(scaffolding), _Column(scaffolding)
        self._turns = _Column(scaffolding)
        self._index: NgramIndex | None = None

    def expect(self, instruction: str, task_input: str = "") -> None:
        self._instructions.append(instruction)
        self._inputs.append(task_input)

    def meet(self, turns: list[str]) -> None:
        for turn in turns:
            self._turns.append(turn)
        while self._turns.chunks:
            self._built().scan(self._turns.chunks.pop())

    def found(self) -> Mask:
        """For each non-member, whether its prompt was met."""
        index = self._built()
        index.scan(self._turns.whole())
        (whole, _), (instruction, _), (task_input, runs) = (
            ((met == total) & (total > 0), total) for met, total in map(index.counts, self._parts())
        )
        # Flan puts solved examples between a Super-NI instruction and its input.
        return np.asarray(whole | (instruction & task_input & (runs > 1)))

    def _parts(self) -> list[pa.ChunkedArray]:
        instructions, inputs = self._instructions.whole(), self._inputs.whole()
        return [pc.binary_join_element_wise(instructions, inputs, " "), instructions, inputs]

    def _built(self) -> NgramIndex:
        if self._index is None:
            self._index = NgramIndex(self._parts(), _RUN_WORDS, short_whole=True)
        return self._index


class _Column:
    """Texts in lower case and without a template's words."""

    def __init__(self, scaffolding: str | None) -> None:
        self._scaffolding = scaffolding
        self.chunks: list[pa.Array] = []
        self._waiting: list[str] = []

    def append(self, text: str) -> None:
        self._waiting.append(text)
        if len(self._waiting) == _BATCH:
            self._flush()

    def whole(self) -> pa.ChunkedArray:
        self._flush()
        return pa.chunked_array(self.chunks, pa.string())

    def _flush(self) -> None:
        if self._waiting:
            lowered = pc.utf8_lower(pa.array(self._waiting, pa.string()))
            if self._scaffolding:
                lowered = pc.replace_substring_regex(lowered, self._scaffolding, " ")
            self.chunks.append(lowered)
            self._waiting = []
