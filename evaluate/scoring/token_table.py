"""Each token's statistics, asked for as an attack would ask, and laid out as a frame."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from miaforge.core.roc import Floats
from miaforge.evaluate.attacks.base import Attack, FeatureSteps
from miaforge.evaluate.requests.likelihood import Likelihood
from miaforge.evaluate.requests.tokens import TokenSpans
from miaforge.evaluate.values import LogProbsOnly, Passage

_WHOLE_NUMBERS = ["token_id", "start", "end"]
_COLUMNS = [*_WHOLE_NUMBERS, "log_prob", "entropy", "z_score", "top_log_prob", "reference_log_prob"]


class TokenTable(Attack):
    """Its features are `_COLUMNS` for one token after another."""

    name = "token_scores"

    def score(self, passage: Passage) -> FeatureSteps:
        stats, spans = yield [Likelihood(passage), TokenSpans(passage)]
        table = np.full((len(stats), len(_COLUMNS)), np.nan)
        table[:, :4] = np.column_stack([stats.ids, spans, stats.log_probs])
        if not isinstance(stats, LogProbsOnly):
            z_scores = (stats.log_probs - stats.means) / stats.deviations
            table[:, 4:7] = np.column_stack([-stats.means, z_scores, stats.tops])
        if "reference" in self.needs:
            reference = yield Likelihood(passage, "reference")
            if np.array_equal(stats.ids, reference.ids):
                table[:, 7] = reference.log_probs
        return table.ravel()

    def score_together(self, features: Floats) -> Floats:
        """Having this step is what lets `score` return features. They are read as they are."""
        raise NotImplementedError


class TokenTableWithReference(TokenTable):
    needs = ("reference", "shared tokenizer")


def token_frame(passages: Sequence[Passage], features: Sequence[Floats | None]) -> pd.DataFrame:
    """`features` are those of a `TokenTable`, with None for a text that has no token to score."""
    tables = [np.reshape([] if found is None else found, (-1, len(_COLUMNS))) for found in features]
    frame = pd.DataFrame(np.concatenate(tables), columns=_COLUMNS)
    frame = frame.astype(dict.fromkeys(_WHOLE_NUMBERS, np.int64))
    rows = np.repeat(np.arange(len(tables)), list(map(len, tables)))
    spans = zip(rows.tolist(), frame["start"].tolist(), frame["end"].tolist(), strict=True)
    frame.insert(0, "row", rows)
    frame.insert(1, "position", np.concatenate([np.arange(len(table)) for table in tables]))
    frame.insert(2, "token", [passages[row].text[max(a, 0) : max(b, 0)] for row, a, b in spans])
    return frame
