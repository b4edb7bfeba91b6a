"""A run of `evaluate` or `audit`: some targets on one benchmark."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from miaforge.core.console import notify
from miaforge.core.errors import InputError, different_work
from miaforge.core.options import PathLike
from miaforge.core.output import Output, keep_as_private
from miaforge.core.runs import RUN_FILE, SCORES_FILE, Run, load_run
from miaforge.evaluate.attacks.base import SamplingAttack
from miaforge.evaluate.attacks.lira import Lira
from miaforge.evaluate.attacks.registry import (
    Chosen,
    as_defaults,
    choose_attacks,
    default_attacks,
    for_each_reference,
    with_outside_scores,
)
from miaforge.evaluate.backends.registry import backend_of
from miaforge.evaluate.backends.weightless import RecordedModel, ScoredModel
from miaforge.evaluate.generation.given import Generations
from miaforge.evaluate.inputs.benchmark import BenchmarkInputs
from miaforge.evaluate.inputs.rows import Data
from miaforge.evaluate.models.cache import Cache
from miaforge.evaluate.models.checkpoints import Checkpoint
from miaforge.evaluate.models.lineup import Lineup
from miaforge.evaluate.models.series import earlier_checkpoints
from miaforge.evaluate.options import ModelOptions, RunOptions, Selection
from miaforge.evaluate.scoring.cells import EvaluationScores
from miaforge.evaluate.scoring.cutting import everything, phases
from miaforge.evaluate.scoring.dispatch import Dispatcher
from miaforge.evaluate.scoring.evaluation import Evaluation
from miaforge.evaluate.scoring.examples import choose_examples, mark_tokens
from miaforge.evaluate.scoring.fluency_model import FluencyModel
from miaforge.evaluate.scoring.origins import origin_fields
from miaforge.evaluate.scoring.pool import ModelPool, Resolver, Setup, with_bases_as_references
from miaforge.evaluate.scoring.row_files import RowFiles
from miaforge.evaluate.scoring.run_folder import ResultFiles, benchmark_fields, finish_run
from miaforge.evaluate.scoring.verdicts import complete_verdicts, with_current_verdicts
from miaforge.evaluate.values import Passage


class PlannedRun:
    """Opens the models, and refuses what cannot run. It contacts no model's server.

    `pool` and `resolver` are for a caller whose models outlive the run.
    """

    def __init__(
        self,
        data: Data,
        selection: Selection,
        models: Any,
        control: Any,
        options: RunOptions,
        is_dry_run: bool = False,
        pool: ModelPool | None = None,
        resolver: Resolver | None = None,
    ) -> None:
        self.options, self._resolver = options, resolver or Resolver()
        listed = list(models) if isinstance(models, list | tuple) else [models]
        listed = [model for model in listed if model is not None]
        runs_no_model = options.generations or (options.scores and not listed)
        setups = [] if runs_no_model else self._setups(listed, control)
        self.attacks = self._chosen_attacks(setups)
        if options.shadows and not any(isinstance(chosen.attack, Lira) for chosen in self.attacks):
            raise InputError("--shadows is for the attack lira; add it to --attacks")
        self.skipped: dict[str, str] = {}
        self._setup_of = {setup.target.name: setup for setup in setups}
        self._cache = Cache(options.cache_dir, options.cache)
        self.benchmark = BenchmarkInputs(data.name, data, selection, options, self._cache.folder)
        self.pool = pool or ModelPool(self._cache, options.device)
        self.fluency = FluencyModel(options.fluency_model, self._cache, options.device)
        if setups:
            if any("reference" in chosen.attack.needs for chosen in self.attacks):
                setups = with_bases_as_references(setups)
            lineups = [self.pool.lineup(setup) for setup in setups]
        elif options.generations:
            lineups = [self._recorded(options.generations, listed, control)]
        else:
            lineups = self._only_scored(control)
        given = self.benchmark.given_scores
        given.check_models({lineup.target.checkpoint.name: lineup.is_control for lineup in lineups})
        references = [model.checkpoint.name for model in lineups[0].references]
        if len(references) > 1 and options.token_budget:
            raise InputError("--token-budget takes at most one --reference")
        self.attacks = with_outside_scores(for_each_reference(self.attacks, references), given)
        budget = options.token_budget and max(1, options.token_budget // len(lineups))
        self.evaluations = [
            Evaluation(self.benchmark, lineup, is_dry_run, budget) for lineup in lineups
        ]
        self._skip_attacks(may_probe=False)
        self.evaluations = [
            evaluation
            for evaluation in self.evaluations
            if any(map(evaluation.applies, self.attacks))
        ]
        if all(evaluation.lineup.is_control for evaluation in self.evaluations):
            raise InputError("these attacks need a --reference other than the model itself")

    def start(self) -> None:
        """Probe the servers, and give each evaluation the attacks that all targets can run."""
        self._skip_attacks(may_probe=True)
        for evaluation in self.evaluations:
            for chosen in self.attacks:
                if evaluation.applies(chosen):
                    evaluation.add(chosen)

    def write(
        self,
        output: PathLike,
        conclude: Callable[[Path], dict[str, Any]] | None = None,
        more_identity: Mapping[str, Any] | None = None,
        is_outdated: Callable[[Run], bool] | None = None,
        row_files: RowFiles | None = None,
    ) -> Run:
        """`conclude` sees the folder with its scores, and may add files and fields of run.json.

        A run that was paid for is not made again, unless `is_outdated` says so of its conclusion.
        """
        started = time.perf_counter()
        with Output(output, RUN_FILE, self.options.force) as folder, closing(self.pool):
            paid_for = self._check_earlier_run(folder, more_identity or {})
            if paid_for and not (is_outdated and is_outdated(paid_for)):
                notify(f"{folder.shown} holds this run already; --force would pay for it again.")
                if conclude:
                    return paid_for
                return with_current_verdicts(
                    paid_for, folder, self.evaluations, self.fluency, row_files
                )
            # The folder quotes some of the rows.
            keep_as_private(folder.staging, [Path(self.benchmark.data.name)])
            self.start()
            identity = {**self.identity(self.attacks), **(more_identity or {})}
            folder.holds(identity)
            scope = self.benchmark.data.labels_hold_for
            fields = {
                "data": self.benchmark.name,
                **origin_fields(self.options, self.evaluations),
                "labels_hold_for": scope and scope.model_dump(),
                **identity,
                **benchmark_fields([self.benchmark]),
                "skipped_attacks": self.skipped,
                "models": self.pool.in_one_dtype(lambda: self._write_results(folder.staging)),
            }
            if conclude:
                fields |= conclude(folder.staging)
            else:
                self.pool.close()  # the targets make room for the fluency model
                fields |= complete_verdicts(folder.staging, self.evaluations, self.fluency)
            if row_files:
                fields |= row_files.write(folder.staging)
            fields["seconds"] = round(time.perf_counter() - started, 2)
            finish_run(folder, fields, self.options.report)
        return load_run(folder.shown)

    def score(
        self, evaluation: Evaluation, files: ResultFiles | None = None
    ) -> tuple[EvaluationScores, dict[str, Any]]:
        """One target's scores, and its entry in run.json. Samples go to `files`."""
        started, lineup = time.perf_counter(), evaluation.lineup
        self.pool.unload_others(lineup)
        scores = EvaluationScores(evaluation, evaluation.parts)
        shots_used: dict[str, int] = {}
        shadows = []
        dispatcher = self.dispatcher(evaluation)
        for phase in phases(everything(evaluation.parts)):
            with closing(dispatcher.results(phase)) as results:
                for result in results:
                    scores.add(result.scores)
                    shots_used |= result.shots_used
                    shadows += result.shadows
                    if files:
                        files.add_samples(evaluation, result.samples)
        facts = lineup.describe()[0]
        facts.update(shots=shots_used, seconds=round(time.perf_counter() - started, 2))
        if shadows:
            facts["shadows"] = shadows
        if dispatcher.workers_used > 1:
            facts["workers"] = dispatcher.workers_used
        if evaluation.token_budget:
            facts["budget"] = {
                "tokens": evaluation.token_budget,
                "rows_scored": int(scores.reached.sum()),
                "rows_left": int((~scores.reached).sum()),
            }
        return scores, facts

    def dispatcher(self, evaluation: Evaluation) -> Dispatcher:
        setup = self._setup_of.get(evaluation.model_name)
        return Dispatcher(self.pool, evaluation, setup, self.options.workers)

    def _write_results(self, folder: Path) -> list[dict[str, Any]]:
        """Returns the models' entries in run.json."""
        models, subsets = [], self.benchmark.data.subsets
        earlier = earlier_checkpoints(evaluation.model_name for evaluation in self.evaluations)
        shown = next(found for found in self.evaluations if found.model_name not in earlier)
        with closing(ResultFiles(folder)) as files:
            for evaluation in self.evaluations:
                scores, facts = self.score(evaluation, files)
                models.append(facts)
                for subset in subsets:
                    cell, count = scores.cell(subset), self.options.examples
                    files.add_cell(cell)
                    if evaluation is shown and subset is subsets[0]:
                        chosen = choose_examples(cell, count, sampling=False)
                        files.examples += mark_tokens(chosen, evaluation.lineup)
                        files.sampled_examples += choose_examples(cell, count, sampling=True)
        helpers = (facts for found in self.evaluations for facts in found.lineup.describe()[1:])
        return models + list({(facts["role"], facts["name"]): facts for facts in helpers}.values())

    def _check_earlier_run(self, folder: Output, more_identity: Mapping[str, Any]) -> Run | None:
        """Refuses a run of another backend, and returns this same run if it was paid for."""
        if self.options.force or not (folder.path / RUN_FILE).is_file():
            return None
        earlier = load_run(folder.shown)
        backends = {facts["name"]: facts["backend"] for facts in earlier.info["models"][::-1]}
        for evaluation in self.evaluations:
            backend = evaluation.target.backend_name
            if backends.get(evaluation.model_name, backend) != backend:
                raise different_work(folder.shown, "backend changed")
        if not any(model.is_paid for model in self.evaluations[0].lineup.models.values()):
            return None
        # Which attacks the server cannot run is known from that run, without asking again.
        skipped = earlier.info["skipped_attacks"]
        attacks = [
            chosen for chosen in self.attacks if not (chosen.optional and chosen.name in skipped)
        ]
        folder.holds({**self.identity(attacks), **more_identity})
        return earlier if (folder.path / SCORES_FILE).is_file() else None

    def identity(self, attacks: list[Chosen]) -> dict[str, Any]:
        identities = [evaluation.identity(attacks) for evaluation in self.evaluations]
        identity = identities[0]
        for other in identities[1:]:
            identity["revisions"] |= other["revisions"]
            identity["inputs"] |= other["inputs"]
        if self.options.token_budget:
            identity["inputs"]["token_budget"] = self.options.token_budget
        return identity

    def _skip_attacks(self, may_probe: bool) -> None:
        for chosen in self.attacks:
            for evaluation in self.evaluations:
                if reason := evaluation.reason_to_skip(chosen, may_probe):
                    self.skipped[chosen.name] = reason
                    break
        self.attacks = [chosen for chosen in self.attacks if chosen.name not in self.skipped]
        if not self.attacks:
            name, reason = next(iter(self.skipped.items()))
            raise InputError(f"no attack can run: {name}, for one, {reason}")

    def _chosen_attacks(self, setups: list[Setup]) -> list[Chosen]:
        options = self.options
        if options.attacks is not None:
            return choose_attacks(options.attacks, options.settings, options.samples)
        if not (setups or options.generations):
            return []  # the run has only --scores
        access = "text" if options.generations else backend_of(options).access
        is_adapter = any(setup.target.base and not setup.is_control for setup in setups)
        usual = default_attacks(access, options, options, is_adapter)
        return as_defaults(choose_attacks(usual, options.settings, options.samples), options)

    def _setups(self, models: list[Any], control: Any) -> list[Setup]:
        if not models:
            raise InputError("name the model to evaluate with --model")
        resolver, options = self._resolver, self.options.only(ModelOptions)
        setups = [resolver.setup(model, options) for model in models]
        if control is not None:
            setups.append(resolver.setup(control, options, is_control=True))
        if len({setup.target.name for setup in setups}) < len(setups):
            raise InputError("--model and --control must name different models")
        return setups

    def _only_scored(self, control: Any) -> list[Lineup]:
        """For the models that --scores names, none of which is run."""
        names = [name or "scores" for name in self.benchmark.given_scores.models]
        if self.options.reference is not None:
            raise InputError("--reference needs a --model to compare it with")
        if control is not None and (control not in names or len(names) == 1):
            raise InputError("without --model, --control names one of several models in --scores")
        pool, lineups = self.pool, []
        for name in sorted(names, key=lambda name: name == control):
            model = ScoredModel(Checkpoint(name, "", ""), self.options, self._cache, pool.meter)
            lineups.append(Lineup(model, (), None, pool.helpers, is_control=name == control))
        return lineups

    def _recorded(self, file: PathLike, models: list[Any], control: Any) -> Lineup:
        options = self.options
        others = control, options.reference, options.token_budget, options.max_tokens
        if len(models) > 1 or any(other is not None for other in others):
            raise InputError(
                "--generations takes at most one --model, as a name, and none of --control, "
                "--reference, --max-tokens and --token-budget"
            )
        given = Generations(file, self.benchmark.data, os.fspath(models[0]) if models else None)
        self.attacks = [_using_all_samples(chosen, given) for chosen in self.attacks]
        target = RecordedModel(given, options, self._cache, self.pool.meter)
        return Lineup(target, (), None, self.pool.helpers)


def _using_all_samples(chosen: Chosen, given: Generations) -> Chosen:
    """Samples made elsewhere are all used, unless the user asks for fewer."""
    attack = chosen.attack
    if not isinstance(attack, SamplingAttack) or "samples" in attack.model_fields_set:
        return chosen
    count = given.most_samples(attack.continuations(Passage("")))
    return chosen.with_settings({"samples": count or 1})
