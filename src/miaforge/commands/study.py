"""miaforge study: benchmarks x models x attacks x settings."""

import tempfile
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Any

from miaforge.commands.recipes import Recipe, link_tree
from miaforge.core.cluster import open_workers
from miaforge.core.command_line import toml_without_secrets
from miaforge.core.declaring import CacheOptions, ForceOption, Option, takes
from miaforge.core.errors import MiaforgeError, different_work
from miaforge.core.options import PathLike
from miaforge.core.output import Output
from miaforge.core.runs import RUN_FILE, Run, load_run
from miaforge.evaluate.attacks.base import Attack
from miaforge.evaluate.attacks.registry import AttackChoice
from miaforge.evaluate.inputs.text_store import TextStore
from miaforge.evaluate.models.cache import Cache
from miaforge.evaluate.options import Compute, Device, TrustRemoteCode
from miaforge.evaluate.scoring.fluency_model import FluencyModel
from miaforge.evaluate.scoring.origins import origin_fields
from miaforge.evaluate.scoring.run_folder import finish_run
from miaforge.evaluate.scoring.tasks import WorkerSettings
from miaforge.evaluate.scoring.verdicts import complete_verdicts, with_current_verdicts
from miaforge.evaluate.study.cost import StudyPlan, plan
from miaforge.evaluate.study.design import BenchmarkDesign, Design, Places, about
from miaforge.evaluate.study.opening import Study
from miaforge.evaluate.study.running import run_missing_work
from miaforge.evaluate.study.servers import Servers, named_servers
from miaforge.evaluate.study.stored_work import StoredWork
from miaforge.evaluate.study.variants import AttackMenu
from miaforge.evaluate.study.writing import finished_parts, write_study
from miaforge.validity.options import FluencyOption

_BUILT = "benchmarks"
_UNFINISHED = "unfinished"  # the work so far, while a part of the study has failed


@dataclass(frozen=True, kw_only=True)
class _CommonOptions(CacheOptions):
    from_files: Annotated[
        PathLike | None,
        Option("Where relative paths begin.", "--from", shown_default="the file's folder"),
    ] = None
    attack_code: Annotated[
        AttackChoice | Iterable[AttackChoice],
        Option("file.py or module:Class with attacks of your own.", repeated=True),
    ] = ()
    trust_remote_code: TrustRemoteCode = False
    device: Device = "auto"


_StudyFile = Annotated[PathLike, Option("The study, in TOML.", positional=True)]


@dataclass(frozen=True)
class PlanOptions(_CommonOptions):
    file: _StudyFile
    output: Annotated[PathLike | None, Option("The run folder that keeps what is built.")] = None


@dataclass(frozen=True)
class StudyOptions(_CommonOptions, ForceOption, FluencyOption):
    command = "study"

    file: _StudyFile
    output: Annotated[PathLike, Option("The run folder to write or finish.")]
    _: KW_ONLY
    scheduler: Annotated[str | None, Option("The address of a Dask scheduler.")] = None
    servers: Annotated[
        str | Iterable[str],
        Option(
            "A server that may get texts: URL, or URL=VARIABLE with its key.",
            "--server",
            repeated=True,
        ),
    ] = ()


@takes(StudyOptions)
def run_study(options: StudyOptions) -> Run:
    """Run a study file into one run folder, or finish what an earlier call left.

    What fails is listed in `info["study"]["failed"]` of the run, and the rest goes on.
    docs/studies.md explains the file.
    """
    started, scheduler, servers = time.perf_counter(), options.scheduler, options.servers
    design, recipes = _read(options)
    recorded_file = toml_without_secrets(Path(options.file).expanduser().read_text("utf-8-sig"))
    allowed = named_servers([servers] if isinstance(servers, str) else servers)
    cache = Cache(options.cache_dir, options.cache)
    fluency = FluencyModel(options.fluency_model or design.fluency_model, cache, options.device)
    with (
        open_workers(scheduler) as workers,
        Output(options.output, RUN_FILE, options.force) as folder,
    ):
        earlier = _earlier_run(folder, options.force)
        builds = _Builds(recipes, folder, scheduler)
        with _opened(design, builds, folder, options, allowed) as study:
            if earlier and _is_finished(earlier, study):
                return with_current_verdicts(earlier, folder, study.evaluations, fluency)
            unfinished = folder.checkpoints / _UNFINISHED
            if earlier:
                link_tree(earlier.path / _UNFINISHED, unfinished)
            cache_dir = options.cache_dir
            worker = WorkerSettings(
                run_id=uuid.uuid4().hex,
                cache_dir=Path(cache_dir).expanduser().absolute() if cache_dir else None,
                is_cached=options.cache,
                references=frozenset(filter(None, (model.reference for model in design.models))),
                seed=design.file.seed,
                device=options.device,
                scratch=folder.scratch if scheduler is None else None,
            )
            run_missing_work(study, StoredWork(unfinished), worker, workers)
            if not finished_parts(study):
                raise MiaforgeError(f"no part of the study could run: {_first_failure(study)}")
            fields = write_study(study, StoredWork(unfinished), folder.staging)
            fields |= complete_verdicts(folder.staging, list(finished_parts(study)), fluency)
            fields |= origin_fields(options, list(finished_parts(study)))
        fields["study"]["file"] = recorded_file
        fields["study"]["recipes"] = builds.keep(folder.staging / _BUILT)
        if study.failed:
            link_tree(unfinished, folder.staging / _UNFINISHED)
        finish_run(folder, {**fields, "seconds": round(time.perf_counter() - started, 2)})
    return load_run(folder.shown)


@takes(PlanOptions)
def plan_study(options: PlanOptions) -> StudyPlan:
    """A study's cells, its tokens before and after sharing, and an estimate of the time.

    No weights are loaded and no model's server is contacted. Recipes are built, and kept for
    `run_study` if its `output` is given.
    """
    design, recipes = _read(options)
    with (
        tempfile.TemporaryDirectory() as temporary,
        Output(options.output or Path(temporary, "run"), RUN_FILE, force=False) as folder,
        _opened(design, _Builds(recipes, folder), folder, options) as study,
    ):
        return plan(study, options.device)


def _read(options: PlanOptions | StudyOptions) -> tuple[Design, dict[str, Recipe]]:
    Compute(device=options.device)  # a bad --device is no fault of the file
    path, code = Path(options.file).expanduser(), options.attack_code
    places = Places(Path(options.from_files or path.parent).expanduser().resolve())
    menu = AttackMenu([code] if isinstance(code, str | Attack | type) else list(code))
    granted = {"trust_remote_code": options.trust_remote_code, "device": options.device}
    design, recipes = Design(path, places, menu, granted), {}
    for benchmark in design.benchmarks:
        if benchmark.recipe is not None:
            with about(f"{path}: benchmark {benchmark.name}"):
                recipes[benchmark.name] = Recipe.parse(benchmark.recipe, places)
    return design, recipes


class _Builds:
    """Built benchmarks wait among the checkpoints, and end in the run folder."""

    def __init__(
        self, recipes: Mapping[str, Recipe], folder: Output, scheduler: str | None = None
    ) -> None:
        self._recipes, self._folder, self._scheduler = recipes, folder, scheduler
        self._built: dict[str, tuple[str, Path]] = {}
        info = load_run(folder.path).info if (folder.path / RUN_FILE).is_file() else {}
        self._earlier = info.get("study", {}).get("recipes", {})

    def __call__(self, benchmark: BenchmarkDesign) -> Any:
        name, folder = benchmark.name, self._folder
        if name not in self._recipes:
            return benchmark.data
        key = self._recipes[name].key
        earlier = folder.path / _BUILT / name if self._earlier.get(name) == key else None
        built = self._recipes[name].build(folder.checkpoints / key, earlier, self._scheduler)
        self._built[name] = key, built
        return built

    def keep(self, folder: Path) -> dict[str, str]:
        for name, (_, built) in self._built.items():
            link_tree(built, folder / name)
        return {name: key for name, (key, _) in self._built.items()}


@contextmanager
def _opened(
    design: Design,
    builds: _Builds,
    folder: Output,
    options: CacheOptions,
    servers: Servers | None = None,
) -> Iterator[Study]:
    cache = Cache(options.cache_dir, options.cache)
    with closing(TextStore(folder.scratch / "texts.sqlite3")) as store:
        yield Study(design, builds, store, cache, folder.checkpoints / _UNFINISHED, servers)


def _earlier_run(folder: Output, force: bool) -> Run | None:
    if force or not (folder.path / RUN_FILE).is_file():
        return None
    run = load_run(folder.shown)
    if "study" not in run.info:
        raise different_work(run.path, "it is not a study")
    return run


def _is_finished(earlier: Run, study: Study) -> bool:
    """Refuses to drop finished work. A study with failures may be mended, and so may grow."""
    done = set(earlier.info["study"]["finished"])
    planned = {part.key for part in study.parts} | {found.key for found in study.measurements}
    was_whole = not earlier.info["study"]["failed"]
    if done <= planned and not was_whole:
        return False
    if done == planned and not study.failed:
        return all((earlier.path / name).is_file() for name in earlier.info["files"])
    cause = f"now {_first_failure(study)}" if study.failed else "its inputs or settings changed"
    raise different_work(earlier.path, cause)


def _first_failure(study: Study) -> str:
    if study.failed:
        return "{attack} fails for {model} on {benchmark}: {error}".format(**study.failed[0])
    return next((f"{name} {lack}" for name, lack in study.skipped.items()), "no attack applies")
