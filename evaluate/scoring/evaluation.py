"""One target on one benchmark. Whatever can be refused is refused here, before any work."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

from miaforge.core.command_line import without_secrets
from miaforge.core.epsilon import DELTA
from miaforge.core.errors import InputError, MiaforgeError
from miaforge.core.hashing import fingerprint
from miaforge.core.roc import Floats
from miaforge.core.runs import VOUCHED
from miaforge.evaluate.attacks.base import Attack, SamplingAttack
from miaforge.evaluate.attacks.combined import Combined
from miaforge.evaluate.attacks.lira import Lira
from miaforge.evaluate.attacks.outside import OutsideScores
from miaforge.evaluate.attacks.registry import Chosen
from miaforge.evaluate.backends.weightless import RecordedModel
from miaforge.evaluate.chat.formats import CHAT_READING
from miaforge.evaluate.generation.given import Generations
from miaforge.evaluate.generation.prompts import Prompting
from miaforge.evaluate.inputs.benchmark import BenchmarkInputs
from miaforge.evaluate.inputs.rows import Subset
from miaforge.evaluate.models.lineup import Lineup
from miaforge.evaluate.shadows.ensemble import ShadowPlan
from miaforge.evaluate.shadows.recorded_recipe import StatedRecipe, recorded_recipe
from miaforge.evaluate.values import GREEDY, Passage

_USUAL_SHADOWS = 2
_HELPERS = {"masked model": "a masked language model", "bleurt": "a BLEURT model"}


class Evaluation:
    """In a dry run, no server is contacted and no corpus or helper model is looked up."""

    def __init__(
        self,
        benchmark: BenchmarkInputs,
        lineup: Lineup,
        is_dry_run: bool,
        token_budget: int | None = None,
    ) -> None:
        self.benchmark, self.lineup, self.target = benchmark, lineup, lineup.target
        self.is_dry_run, self.token_budget = is_dry_run, token_budget
        self.model_name = lineup.target.checkpoint.name
        options = benchmark.options
        self.prompting = Prompting(options.template, options.instruction_template)
        self.parts: list[Part] = []

    @cached_property
    def key(self) -> str:
        return self.key_of([])

    def key_of(self, attacks: Sequence[Chosen]) -> str:
        """A name for stored work, which changes with any of its inputs."""
        backend, is_control = self.target.options.chosen_backend, self.lineup.is_control
        place = [self.benchmark.name, self.model_name, backend, is_control]
        return fingerprint([place, self.identity(attacks)])[:20]

    def reason_to_skip(self, chosen: Chosen, may_probe: bool) -> str | None:
        """Why an optional attack cannot run. For one that the user named, that is an error."""
        lack = next(self._lacks(chosen, may_probe and not self.is_dry_run), None)
        if lack and not chosen.optional:
            raise InputError(f"attack {chosen.name} needs {lack}")
        return lack and f"needs {lack}"

    def applies(self, chosen: Chosen) -> bool:
        """Not if it would compare the target with itself, which gives every row one score."""
        if isinstance(chosen.attack, OutsideScores):
            return bool(self.given_scores(chosen.attack))
        return not (self._is_own_reference(chosen) and "reference" in chosen.attack.needs)

    def given_scores(self, attack: OutsideScores) -> dict[str, Floats]:
        """What --scores holds for this model, by subset."""
        given = self.benchmark.given_scores
        return given.of(attack.column, self.model_name, self.lineup.is_control)

    def add(self, chosen: Chosen) -> None:
        variants = chosen.variants(self.benchmark.selection.tune)
        if isinstance(chosen.attack, Combined):
            has_log_probs = not self.target.lacks("log-probabilities", not self.is_dry_run)
            has_reference = bool(self.lineup.reference) and not self._is_own_reference(chosen)
            variants = [chosen.attack.limited_to(has_log_probs, has_reference)]
        self.parts.append(Part(self, chosen, self.key_of([chosen]), variants))

    def shadow_plan(self, chosen: Chosen) -> ShadowPlan | None:
        """For an attack with shadow models: how many, and what is known of their recipe."""
        attack = chosen.attack
        if not isinstance(attack, Lira):
            return None
        stated = deepcopy(self._recorded_recipe)
        stated.update("--set", attack.recipe)
        return ShadowPlan(attack.shadows or self.target.options.shadows or _USUAL_SHADOWS, stated)

    @cached_property
    def _recorded_recipe(self) -> StatedRecipe:
        return (
            recorded_recipe(self.target.checkpoint) if self.target.has_weights else StatedRecipe()
        )

    def identity(self, attacks: Sequence[Chosen]) -> dict[str, Any]:
        """What decides these attacks' scores, beyond rounding."""
        benchmark, lineup, options = self.benchmark, self.lineup, self.target.options
        needs = {need for chosen in attacks for need in chosen.attack.needs}
        settings = [value for chosen in attacks for value in vars(chosen.attack).values()]
        inputs: dict[str, Any] = {
            "reference": " ".join(model.checkpoint.identity for model in lineup.references),
            "control": lineup.is_control and self.target.checkpoint.identity,
            "helper_models": {
                name: checkpoint.identity
                for name, checkpoint in lineup.helpers.checkpoints.items()
                if any(isinstance(value, str) and value == name for value in settings)
            },
            "chat_reading": benchmark.data.has_chats and CHAT_READING,
            "request_fields": without_secrets(options.extra_fields),
            "reasoning_tokens": options.reasoning_tokens,
        }
        if benchmark.data.delta != DELTA:
            inputs["delta"] = f"{benchmark.data.delta:g}"
        if plans := [plan.recorded for plan in map(self.shadow_plan, attacks) if plan]:
            inputs[f"shadows of {self.model_name}"] = plans
        if "paraphraser" in needs and lineup.paraphraser:
            inputs["paraphraser"] = lineup.paraphraser.checkpoint.identity
        if benchmark.data.has_unspaced_text and any(chosen.name == "pac" for chosen in attacks):
            inputs["swaps"] = "words of any script"  # stored scores without this are all 0
        if "corpus" in needs and not self.is_dry_run:
            inputs["corpus"] = benchmark.corpus.description
        if any(need.endswith("shots") for need in needs):
            inputs["shots"] = {
                "members" if members else "nonmembers": pool.sha256
                for members, pool in benchmark.shots.items()
            }
        if any(chosen.attack.access == "text" for chosen in attacks):
            inputs["prompting"] = {"prompt_style": options.prompt_style, **asdict(self.prompting)}
        selection = dict(vars(benchmark.selection))
        del selection["subsets"]  # their hashes say more than the globs
        return {
            "subsets": {subset.name: subset.sha256 for subset in benchmark.data.subsets},
            "revisions": {self.model_name: self.target.checkpoint.identity},
            "attacks": {chosen.name: chosen.describe() for chosen in attacks},
            "inputs": {key: value for key, value in inputs.items() if value},
            "options": {**selection, **self.target.reading.recorded, "dtype": options.dtype},
        }

    def labels_hold(self, subset: Subset) -> str:
        """Whether the target is a model for which the subset's labels are known to hold."""
        checkpoint, scope = self.target.checkpoint, self.benchmark.data.labels_hold_for
        if self.lineup.is_control:
            return "control"
        if subset.sha256 in checkpoint.planted_subsets:
            return "yes"
        if self.benchmark.data.user_vouches:
            return VOUCHED
        if scope is None:
            return ""
        if not (checkpoint.on_hub and scope.models):
            return "not known"
        is_covered = scope.covers(
            checkpoint.location, checkpoint.named_revision, subset.name_in_benchmark
        )
        return "yes" if is_covered else "not known"

    def _is_own_reference(self, chosen: Chosen) -> bool:
        reference = self.lineup.against(chosen.reference).reference
        return reference is not None and reference.owner.identity == self.target.owner.identity

    def _lacks(self, chosen: Chosen, may_probe: bool) -> Iterator[str]:
        """Only the first is used, so the checks that need the network come last."""
        lineup, target = self.lineup.against(chosen.reference), self.target
        attack, needs = chosen.attack, chosen.attack.needs
        if attack.learns and self.benchmark.data.is_audit:
            yield "labels that are known, and an audit only suspects them"
        if attack.learns and not self.benchmark.data.labelled:
            yield "rows with labels to learn from"
        if isinstance(attack, Combined | OutsideScores):
            return  # it makes do with what the target offers
        if lack := target.lacks(attack.access, may_probe=False):
            yield lack
        if isinstance(target, RecordedModel):
            yield from _missing_from(target.generations, attack)
        if "reference" in needs and lineup.reference is None:
            yield "a reference model (--reference)"
        if "paraphraser" in needs and lineup.paraphraser is None:
            yield "a model that writes paraphrases (--paraphraser)"
        if "shared tokenizer" in needs and lineup.reference is not None:
            facts = target.reading_facts, lineup.reference.reading_facts
            if any(facts[0].get(key) != facts[1][key] for key in ("vocabulary", "start_token")):
                yield "a --reference with the same tokenizer as the target"
        if isinstance(attack, Lira):
            if chosen.optional and not (attack.shadows or target.options.shadows):
                yield "--shadows, since it trains models"
            if lineup.reference and lineup.reference.checkpoint.model is not None:
                yield "a --reference in a folder or on the Hub, to train copies of"
            if self.token_budget:
                yield "all rows, so it cannot run under --token-budget"
        if "non-member shots" in needs and False not in self.benchmark.shots:
            yield "known non-members (--shots or --reserve)"
        if "member shots" in needs and True not in self.benchmark.shots:
            yield "known members (--member-shots or --reserve)"
        if may_probe and (lack := target.lacks(attack.access)):
            yield lack
        uses_top_k = isinstance(attack, SamplingAttack) and attack.top_k and attack.temperature
        if may_probe and uses_top_k and target.ignores_top_k():
            yield f"top-k sampling, which the server lacks (--set {attack.name}.top_k=0 omits it)"
        if not self.is_dry_run:
            yield from self._missing_downloads(attack)

    def _missing_downloads(self, attack: Attack) -> Iterator[str]:
        if "corpus" in attack.needs:
            try:
                self.benchmark.corpus  # noqa: B018 (finding its files is the check)
            except MiaforgeError as error:
                if self.benchmark.options.corpus is not None:
                    raise
                yield f"a corpus for token counts (--corpus), since {error}"
        for need in _HELPERS.keys() & set(attack.needs):
            try:
                self.lineup.helpers.checkpoint(getattr(attack, need.replace(" ", "_")))
            except MiaforgeError as error:
                yield f"{_HELPERS[need]}, but {error}"


@dataclass(eq=False)
class Part:
    """One attack of an evaluation, which finishes or fails as a whole."""

    evaluation: Evaluation
    chosen: Chosen
    key: str
    variants: list[Attack]  # the attack, then the other settings that --tune tries
    has_failed: bool = False

    @property
    def name(self) -> str:
        return self.chosen.name

    @cached_property
    def shadow_plan(self) -> ShadowPlan | None:
        return self.evaluation.shadow_plan(self.chosen)

    @property
    def samples_text(self) -> bool:
        return self.chosen.attack.access == "text"


def _missing_from(generations: Generations, attack: Attack) -> Iterator[str]:
    if "paraphraser" in attack.needs:
        yield "a model to put questions to, which --generations is not"
    if not isinstance(attack, SamplingAttack):
        return
    request = attack.continuations(Passage(""))
    available = generations.most_samples(request)
    if not available:
        yield "samples with its settings, and --generations states others"
    if available < request.count and attack.temperature:
        yield f"{request.count} samples of a row, and --generations has {available}"
    greedy = replace(request, decoding=GREEDY)
    if "greedy continuation" in attack.needs and not generations.most_samples(greedy):
        yield "greedy continuations too, as rows of --generations with a `temperature` of 0"
