"""`--balance`: of rows that are matched by length, those that are also alike in their wording."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from miaforge.builders.balance import UNUSED, UNUSED_AND_ATYPICAL, Wanted, balance_rows
from miaforge.builders.balance_report import Balanced
from miaforge.builders.matching import Candidates, Match, Matching, match_lengths
from miaforge.builders.sampling import Codes, ranks
from miaforge.core.errors import InputError
from miaforge.core.roc import Mask

_UNUSED_PER_CLASS = 10_000
_FEWEST_PER_CLASS = 50


def balance_match(
    candidates: Candidates,
    match: Match,
    matching: Matching,
    fetch: Callable[[Mask], tuple[pa.Table, Codes]],
) -> tuple[Match, Balanced]:
    """A match by length, narrowed to rows that classifiers taught by unused rows cannot separate.

    `fetch` gives the table of some candidates, and the number of the candidate in each of its rows.
    """
    most = matching.max_per_class
    # Rows that only the limit on the class size left out are like the chosen ones, and go first.
    typical = match.chosen
    if most:
        typical = typical | match_lengths(candidates, replace(matching, max_per_class=None)).chosen
    sides = 2 * match.chosen + candidates.is_member
    turns = ranks(sides, ~typical, match.bins < 0, candidates.keys)
    table, places = fetch(match.chosen | (turns < _UNUSED_PER_CLASS))
    cells = np.select([match.chosen, typical], [match.bins, UNUSED], UNUSED_AND_ATYPICAL)
    wanted = Wanted(fewest=min(_FEWEST_PER_CLASS, most or _FEWEST_PER_CLASS), most=most)
    try:
        balanced = balance_rows(table, matching.seed, wanted, cells[places])
    except InputError as error:
        raise InputError(f"cannot --balance: {error}") from error
    chosen = np.zeros_like(match.chosen)
    chosen[places] = balanced.kept
    return replace(match, chosen=chosen), balanced
