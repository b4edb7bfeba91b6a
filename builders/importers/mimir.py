"""MIMIR's cache: `train/NAME.jsonl` holds members and `test/NAME.jsonl` non-members."""

import re
from collections import defaultdict
from pathlib import PurePosixPath

from miaforge.builders.importers.subsets import Request, add_rows, distinct
from miaforge.core.benchmark import BenchmarkWriter
from miaforge.core.errors import InputError
from miaforge.core.manifest import LabelScope, Provenance
from miaforge.core.readers.sources import JSON_FORMATS, Source
from miaforge.core.readers.tables import Columns, read_rows

_LABELS = {"train": 1, "test": 0}
_ROLES = {1: "members", 0: "non-members"}
# MIMIR finds a cache by the limits in its configuration, and these are its usual ones.
USUAL_CACHE = "cache_100_200_1000_512"


def import_mimir(request: Request, writer: BenchmarkWriter) -> Provenance:
    provenance = Provenance(
        sources=[],
        labels_hold_for=LabelScope(
            statement="These labels hold for models trained on the Pile, except in the c4 subset.",
            models=["EleutherAI/pythia-*", "EleutherAI/gpt-neo*", "EleutherAI/gpt-j-*"],
            except_subsets=["c4*"],
        ),
        redistributable=False,
        notes=[
            "From MIMIR (Duan et al., Do Membership Inference Attacks Work on Large Language "
            "Models?), which is gated: do not republish it.",
            "Strict overlap filters shift the non-members and flatter attacks; prefer the "
            "ngram_13_0.8 subsets. Subsets named temporal are split by date.",
        ],
    )
    subsets = _subsets(request.files("iamgroot42/mimir", "cache_*"))
    whole = {name: sides for name, sides in subsets.items() if len(sides) == 2}
    if not whole:
        raise InputError(
            "found no train/NAME.jsonl with its test/NAME.jsonl; give --from the folder above both"
        )
    if (halves := sorted(subsets.keys() - whole.keys())) and not request.subsets:
        provenance.notes.append(f"Left out for lack of one class: {', '.join(halves)}.")
    for name in request.select(whole):
        files = [(label, file.downloaded()) for label, side in whole[name].items() for file in side]
        rows = (
            {"text": row.text, "label": label}
            for label, file in files
            for row in read_rows([file], Columns(), labelled=False, quiet=True)
        )
        add_rows(writer, name, distinct(rows, provenance), [file for _, file in files])
        provenance.sources += [file.record(_ROLES[label]) for label, file in files]
    return provenance


def _subsets(files: list[Source]) -> dict[str, dict[int, list[Source]]]:
    caches: defaultdict[str, dict[str, dict[int, list[Source]]]] = defaultdict(dict)
    for file in files:
        cache, side = ("", "", *file.folders)[-2:]
        if side in _LABELS and file.format in JSON_FORMATS:  # not train_neighbors
            # A local cache says the_pile_arxiv_ngram_13_<0.8_truncated for arxiv_ngram_13_0.8.
            stem = re.sub(r"^the_pile_|(_truncated)?\.json.*", "", PurePosixPath(file.name).name)
            sides = caches[_plain(stem)].setdefault(cache, {})
            sides.setdefault(_LABELS[side], []).append(file)
    return {
        name if len(found) == 1 or cache == USUAL_CACHE else f"{name}-{_plain(cache)}": sides
        for name, found in caches.items()
        for cache, sides in found.items()
    }


def _plain(name: str) -> str:
    return re.sub(r"[^\w.-]", "", name).lstrip(".-") or "unnamed"
