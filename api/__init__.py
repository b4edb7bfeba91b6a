"""Build membership-inference benchmarks for language models, and run attacks on them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Names load on first use, so that the command line starts without numpy, Arrow or torch.
_EXPORTS = {
    "Attack": "evaluate.attacks.base",
    "Benchmark": "core.benchmark",
    "Bleurt": "evaluate.requests",
    "Check": "validity.verdict",
    "Continuations": "evaluate.requests",
    "Decoding": "evaluate.requests",
    "Divergence": "evaluate.requests",
    "GradientNorm": "evaluate.requests",
    "InputError": "core.errors",
    "Likelihood": "evaluate.requests",
    "LogFrequencies": "evaluate.requests",
    "MiaforgeError": "core.errors",
    "Neighbours": "evaluate.requests",
    "Passage": "evaluate.requests",
    "Release": "cards.publishing",
    "Replies": "evaluate.requests",
    "Run": "core.runs",
    "SamplingAttack": "evaluate.attacks.base",
    "Shots": "evaluate.requests",
    "Swaps": "evaluate.requests",
    "TokenStats": "evaluate.requests",
    "Tokens": "evaluate.requests",
    "UnscorableError": "evaluate.requests",
    "audit": "auditing",
    "balance": "checking",
    "build_dolma": "matched",
    "build_matched": "matched",
    "build_pile": "pile",
    "build_split": "split",
    "build_tulu": "matched",
    "build_wiki_events": "wiki",
    "build_wiki_hard": "wiki",
    "cache_usage": "evaluation",
    "check": "checking",
    "diff": "publishing",
    "estimate_cost": "evaluation",
    "export_benchmark": "exchange",
    "import_benchmark": "exchange",
    "load_benchmark": "core.benchmark",
    "load_run": "core.runs",
    "plan_study": "studying",
    "plant": "evaluation",
    "prune_cache": "evaluation",
    "publish": "publishing",
    "rebuild": "rebuilding",
    "report": "reporting",
    "run_attacks": "evaluation",
    "run_study": "studying",
    "verify": "publishing",
    "write_card": "publishing",
}

if TYPE_CHECKING:
    from miaforge.auditing import audit as audit
    from miaforge.cards.publishing import Release as Release
    from miaforge.checking import balance as balance
    from miaforge.checking import check as check
    from miaforge.core.benchmark import Benchmark as Benchmark
    from miaforge.core.benchmark import load_benchmark as load_benchmark
    from miaforge.core.errors import InputError as InputError
    from miaforge.core.errors import MiaforgeError as MiaforgeError
    from miaforge.core.runs import Run as Run
    from miaforge.core.runs import load_run as load_run
    from miaforge.evaluate.attacks.base import Attack as Attack
    from miaforge.evaluate.attacks.base import SamplingAttack as SamplingAttack
    from miaforge.evaluate.requests import Bleurt as Bleurt
    from miaforge.evaluate.requests import Continuations as Continuations
    from miaforge.evaluate.requests import Decoding as Decoding
    from miaforge.evaluate.requests import Divergence as Divergence
    from miaforge.evaluate.requests import GradientNorm as GradientNorm
    from miaforge.evaluate.requests import Likelihood as Likelihood
    from miaforge.evaluate.requests import LogFrequencies as LogFrequencies
    from miaforge.evaluate.requests import Neighbours as Neighbours
    from miaforge.evaluate.requests import Passage as Passage
    from miaforge.evaluate.requests import Replies as Replies
    from miaforge.evaluate.requests import Shots as Shots
    from miaforge.evaluate.requests import Swaps as Swaps
    from miaforge.evaluate.requests import Tokens as Tokens
    from miaforge.evaluate.requests import TokenStats as TokenStats
    from miaforge.evaluate.requests import UnscorableError as UnscorableError
    from miaforge.evaluation import cache_usage as cache_usage
    from miaforge.evaluation import estimate_cost as estimate_cost
    from miaforge.evaluation import plant as plant
    from miaforge.evaluation import prune_cache as prune_cache
    from miaforge.evaluation import run_attacks as run_attacks
    from miaforge.exchange import export_benchmark as export_benchmark
    from miaforge.exchange import import_benchmark as import_benchmark
    from miaforge.matched import build_dolma as build_dolma
    from miaforge.matched import build_matched as build_matched
    from miaforge.matched import build_tulu as build_tulu
    from miaforge.pile import build_pile as build_pile
    from miaforge.publishing import diff as diff
    from miaforge.publishing import publish as publish
    from miaforge.publishing import verify as verify
    from miaforge.publishing import write_card as write_card
    from miaforge.rebuilding import rebuild as rebuild
    from miaforge.reporting import report as report
    from miaforge.split import build_split as build_split
    from miaforge.studying import plan_study as plan_study
    from miaforge.studying import run_study as run_study
    from miaforge.validity.verdict import Check as Check
    from miaforge.wiki import build_wiki_events as build_wiki_events
    from miaforge.wiki import build_wiki_hard as build_wiki_hard
else:
    __all__ = list(_EXPORTS)

    def __getattr__(name: str) -> Any:
        if name == "analyses":
            return import_module("miaforge.analyses")
        if name not in _EXPORTS:
            raise AttributeError(f"module 'miaforge' has no attribute {name!r}")
        return getattr(import_module(f"miaforge.{_EXPORTS[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
