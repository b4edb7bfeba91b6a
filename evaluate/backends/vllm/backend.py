"""The vLLM backend: samples, and the log-probability of each token that occurred."""

import math
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import numpy as np

from miaforge.core.errors import InputError, MiaforgeError
from miaforge.evaluate.backends.vllm.engine import Engine
from miaforge.evaluate.models.backend import Draw, NotFiniteError, Predictions
from miaforge.evaluate.models.checkpoints import Checkpoint
from miaforge.evaluate.models.passes import Ids, Pass, Plan
from miaforge.evaluate.models.placement import Placement
from miaforge.evaluate.options import Compute

_LOWEST_TEMPERATURE = 0.01  # vLLM raises any lower one to this
_NEUTRAL = {
    "n": 1,
    "temperature": 0.0,
    "top_p": 1.0,
    "top_k": 0,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
    "min_tokens": 0,
    "max_tokens": 1,
    "ignore_eos": True,  # `stop_token_ids` still apply
}


def preferred_for_sampling(device: str) -> bool:
    """Whether a GPU build of vLLM is installed, and `device` allows a GPU that is there."""
    try:
        if device == "cpu" or version("vllm").endswith("cpu"):
            return False
    except PackageNotFoundError:
        return False
    from miaforge.evaluate.backends.local import hardware

    return bool(hardware.survey(device))


class VllmBackend:
    can_branch = False  # requests for a prompt's log-probabilities skip the prefix cache

    def __init__(
        self,
        checkpoint: Checkpoint,
        compute: Compute,
        limit: int,
        trust_remote_code: bool,
        place: Callable[[str], Placement],
    ) -> None:
        """`limit` is the most tokens of a text, and `place` plans for a given --device."""
        self._name = checkpoint.name
        self._engine = Engine(checkpoint, compute, limit, trust_remote_code, place)
        self.facts = self._engine.facts

    def close(self) -> None:
        self._engine.close()

    def predict(self, plan: Plan) -> Iterator[tuple[Pass, Predictions]]:
        for sequence, output in self._engine.run(map(self._scoring, plan.passes)):
            entries = [*(output.prompt_logprobs or ()), *(output.outputs[0].logprobs or ())]
            yield (
                sequence,
                self._log_probs(sequence.ids[sequence.start :], entries[sequence.start :])[:, None],
            )

    def _scoring(self, sequence: Pass) -> tuple[Pass, Ids, dict[str, Any]]:
        settings = {**_NEUTRAL, "prompt_logprobs": 0}
        if len(sequence.ids) < self._engine.context:
            return sequence, sequence.ids, settings
        # vLLM wants room to generate a token, so the text's last one is made to be that token.
        return (
            sequence,
            sequence.ids[:-1],
            {**settings, "logprobs": 0, "allowed_token_ids": [int(sequence.ids[-1])]},
        )

    def _log_probs(self, ids: Ids, entries: list[Any]) -> Predictions:
        try:
            pairs = zip(ids.tolist(), entries, strict=True)
            values = np.array([entry[token].logprob for token, entry in pairs], np.float32)
        except (KeyError, TypeError, ValueError) as error:
            raise MiaforgeError(f"vLLM did not score every token with {self._name}") from error
        if not np.isfinite(values).all():
            raise NotFiniteError(self._name, self.facts["dtype"])
        return values

    def sample(self, draws: Sequence[Draw]) -> Iterator[tuple[Draw, int, list[int]]]:
        if any(0 < draw.decoding.temperature < _LOWEST_TEMPERATURE for draw in draws):
            raise InputError(f"vLLM takes a temperature of 0, or of {_LOWEST_TEMPERATURE} or more")
        yield from ((d, index, []) for d in draws if not d.max_tokens for index in d.indexes)
        requests = (request for draw in draws if draw.max_tokens for request in _sampling(draw))
        for (draw, indexes), output in self._engine.run(requests):
            [found] = output.outputs
            if found.finish_reason not in ("stop", "length"):
                raise MiaforgeError(f"vLLM cut a sample of {self._name}: {found.finish_reason}")
            if not math.isfinite(found.cumulative_logprob):
                raise NotFiniteError(self._name, self.facts["dtype"])
            tokens = found.token_ids[:-1] if found.token_ids[-1] in draw.stops else found.token_ids
            yield from ((draw, index, list(tokens)) for index in indexes)


def _sampling(draw: Draw) -> Iterator[tuple[tuple[Draw, Sequence[int]], Ids, dict[str, Any]]]:
    """A request for each sample, as vLLM makes of `n`. Its prefix cache shares their prompt."""
    settings = {
        **_NEUTRAL,
        **draw.decoding._asdict(),
        "max_tokens": draw.max_tokens,
        "stop_token_ids": list(draw.stops),
        "logprobs": 0,  # without them, tokens drawn from NaN would look like any others
    }
    if draw.decoding.temperature:
        for index in draw.indexes:
            yield (draw, [index]), draw.prompt, {**settings, "seed": int(draw.seed + index)}
    elif len(draw.indexes):
        yield (draw, draw.indexes), draw.prompt, settings
