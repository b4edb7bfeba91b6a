"""How common each token is in a corpus."""

from dataclasses import dataclass

import numpy as np

from miaforge.core.roc import Floats
from miaforge.evaluate.inputs.benchmark import BenchmarkView
from miaforge.evaluate.requests.base import BenchmarkHandler


@dataclass(frozen=True, slots=True)
class LogFrequencies:
    """Answered by an array over the target's vocabulary: smoothed log-frequencies in a corpus."""


class LogFrequenciesHandler(BenchmarkHandler[LogFrequencies]):
    def answer(self, request: LogFrequencies, benchmark: BenchmarkView) -> Floats:
        corpus = benchmark.inputs.corpus
        return corpus.log_frequencies(benchmark.lineup.target, benchmark.survey.openings)

    def estimate(self, request: LogFrequencies, benchmark: BenchmarkView) -> Floats:
        return np.zeros(benchmark.lineup.target.encoder.vocabulary_size)
