"""Applies the plan of placement and precision to the models of one process.

The plan is made again whenever a model is about to be loaded, from the cards as they are then,
and keeps room for the models of the lineup that are still to come. Until then torch is not
imported.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from miaforge.core.console import notify
from miaforge.core.errors import MiaforgeError
from miaforge.evaluate.models.dtypes import dtype_choices
from miaforge.evaluate.models.lineup import Lineup
from miaforge.evaluate.models.model import Model
from miaforge.evaluate.models.placement import (
    Gpu,
    ModelLoad,
    ModelSize,
    Placement,
    fits,
    name_gpus,
    place,
    worker_groups,
)
from miaforge.evaluate.values import Access

# Room for BERT and BLEURT-20, which are not looked at before they are loaded.
_HELPER_MODELS = ModelLoad("helper", "models", ModelSize(parameters=700_000_000), "float32")
# A backward pass keeps about 16 float32 values for each token, layer and unit of width.
_BACKWARD_BYTES, _BACKWARD_TOKENS = 64, 1024


@dataclass(frozen=True)
class Workload:
    """What the coming work asks of the target, and how many processes may share it."""

    accesses: frozenset[Access] = frozenset()
    most_workers: int = 1
    uses_cpu_workers: bool = False


class WorkersWanted(BaseException):
    """Raised in place of loading a model, if several workers should each load it.

    It is no `Exception`, so that the planner does not take it for an attack's failure.
    """

    def __init__(self, groups: list[list[Gpu]]) -> None:
        self.groups = groups  # each worker's cards


class Placer:
    """A spill is always said aloud; the rest of the plan only with `announces`."""

    def __init__(self, announces: bool = False) -> None:
        self.announces, self.workload = announces, Workload()
        self._lineup: Lineup | None = None
        self._said: set[str] = set()

    def serve(self, lineup: Lineup) -> None:
        self._lineup = lineup

    def place(self, model: Model, original: Model, device: str) -> Placement:
        """Where `model` goes. It is `original`, or runs that one another way and in its stead."""
        gpus = _survey(device)
        self.settle(original, device)
        if self.workload.most_workers > 1 and (groups := self._clear_for_workers(original, device)):
            raise WorkersWanted(groups)
        loads = self._loads(original, gpus)
        loads[original] = self._load(model, loads[original].role, gpus)
        gpus = _survey(device)  # a probe may have left some memory taken
        placements = dict(zip(loads, place(self._settled(loads, gpus), gpus), strict=True))
        self._say(_without_helpers(placements.values()))
        return placements[original]

    def settle(self, model: Model, device: str) -> None:
        """Choose the dtype of this model and of those beside it, with a probe if need be."""
        gpus = _survey(device)
        for other in filter(None, reversed(self._loads(model, gpus))):
            if other is model:
                self._choose_dtype(model, self._loads(model, gpus), gpus, device)
            elif other.planned_dtype == "auto":
                with suppress(MiaforgeError):  # which only the attacks that use it should meet
                    self._choose_dtype(other, self._loads(model, gpus), gpus, device)

    def holds(self, model: Model, original: Model) -> bool:
        """Whether the idle cards have room for `model` in the place of `original`."""
        gpus = [gpu.when_idle for gpu in _survey(model.compute.device)]
        loads = self._loads(original, gpus, also_loaded=True)
        loads[original] = self._load(model, "target", gpus)
        return fits(self._settled(loads, gpus), gpus)

    def unload_for_workers(self, workload: Workload) -> None:
        """Unload what earlier work left here, if several workers could share the workload.

        Workers are offered only when a model is about to be loaded, and on free cards.
        """
        lineup = self._lineup
        if lineup is None or not any(model.is_loaded for _, model in lineup.roles):
            return
        idle = [gpu.when_idle for gpu in _survey(lineup.target.compute.device)]
        before, self.workload = self.workload, workload
        stages = self._stages(self._loads(lineup.target, idle, also_loaded=True), idle)
        groups, self.workload = self._groups(stages, idle), before
        if len(groups) > 1:
            for model in self._roles():
                model.close()

    def groups_for(self, lineup: Lineup, workload: Workload) -> list[list[Gpu]]:
        """Each worker's cards, or none if there is no room for two. The dtypes are chosen too."""
        self._lineup, self.workload = lineup, workload
        target = lineup.target
        self.settle(target, target.compute.device)
        return self._clear_for_workers(target, target.compute.device)

    def preview(self) -> str | None:
        """The lineup's plan in a line, with no weights loaded. None if no model runs here."""
        models = list(self._roles())
        if not models:
            return None
        gpus = _survey(models[-1].compute.device)
        loads = self._loads(models[-1], gpus)
        listed = list(loads.values())
        doubtful = [
            load.name
            for position, load in enumerate(listed)
            if len(dtype_choices(listed, position, gpus)) > 1
        ]
        line = self._describe(self._stages(loads, gpus), gpus)
        if doubtful:
            names = " and ".join(dict.fromkeys(reversed(doubtful)))
            return f"{line} A probe of {names} comes first; float32 is used if scores differ."
        return line

    def _roles(self) -> dict[Model, str]:
        """The lineup's models that are loaded from files, in the order in which they are placed."""
        if self._lineup is None:
            return {}
        roles: dict[Model, str] = {}
        for role, model in reversed(self._lineup.roles):
            roles.pop(model, None)
            roles[model] = role
        known = {}
        for model, role in roles.items():
            with suppress(MiaforgeError):
                if model.size:
                    known[model] = role
        return known

    def _loads(
        self, wanted: Model, gpus: Sequence[Gpu], also_loaded: bool = False
    ) -> dict[Model | None, ModelLoad]:
        """What is still to be loaded, with `wanted`. The helper models are under None."""
        roles = self._roles()
        if wanted not in roles:
            return {wanted: self._load(wanted, "model", gpus)}
        loads: dict[Model | None, ModelLoad] = {}
        if self._lineup and self._lineup.helpers.has_unloaded:
            loads[None] = _HELPER_MODELS
        for model, role in roles.items():
            if model is wanted or also_loaded or not model.is_loaded:
                loads[model] = self._load(model, role, gpus)
        return loads

    def _load(self, model: Model, role: str, gpus: Sequence[Gpu]) -> ModelLoad:
        assert model.size
        model.recall_dtype()
        load = ModelLoad(
            role,
            model.checkpoint.name,
            model.size,
            model.planned_dtype,
            tensor_parallel=model.compute.tensor_parallel,
        )
        if model.backend_name == "vllm":
            return _for_vllm(load)
        if load.dtype == "split" and model.compute.dtype == "auto":
            from miaforge.evaluate.backends.local.precision import can_split

            if not can_split(gpus):  # it was chosen on another worker's cards
                load = replace(load, dtype="float32")
        is_target = role in ("target", "control")
        if is_target and load.dtype == "float32" and "weights" in self.workload.accesses:
            return _for_gradients(load)
        return load

    def _settled(self, loads: dict[Model | None, ModelLoad], gpus: list[Gpu]) -> list[ModelLoad]:
        """A dtype that no probe has decided yet is taken to be the fastest of its choices."""
        listed = list(loads.values())
        return [
            replace(load, dtype=dtype_choices(listed, position, gpus)[0])
            for position, load in enumerate(listed)
        ]

    def _choose_dtype(
        self, model: Model, loads: dict[Model | None, ModelLoad], gpus: list[Gpu], device: str
    ) -> None:
        if model.compute.dtype != "auto":
            return
        if not gpus:
            model.require_dtype("float32")
        if model.planned_dtype != "auto":
            return
        choices = dtype_choices(list(loads.values()), list(loads).index(model), gpus)

        def probe() -> str:
            from miaforge.evaluate.backends.local.loading import Loader
            from miaforge.evaluate.backends.local.precision import fastest_accurate

            if self.announces:
                notify(f"Comparing {model.checkpoint.name} in {choices[0]} with float32.")
            loader = Loader(model.checkpoint, device, model.reading.trust_remote_code)
            return fastest_accurate(loader, model.encoder, choices)

        if len(choices) == 1:
            model.require_dtype(choices[0])
        else:
            question = ["dtype", choices, sorted({gpu.name for gpu in gpus})]
            model.require_dtype(model.cache.value(model.owner, question, probe))

    def _stages(
        self, loads: dict[Model | None, ModelLoad], gpus: list[Gpu]
    ) -> list[list[ModelLoad]]:
        """Each set of models that the workload has loaded at one time."""
        *others, last = self._settled(loads, gpus)
        stages = [[*others, last]]
        if self._lineup and self._lineup.target in loads:
            accesses = self.workload.accesses
            if "weights" in accesses and last.dtype != "float64":
                stages.append([*others, _for_gradients(last)])
            if "text" in accesses and self._lineup.target.sampling_backend == "vllm":
                stages.append([*others, _for_vllm(last)])
        return stages

    def _groups(self, stages: list[list[ModelLoad]], gpus: list[Gpu]) -> list[list[Gpu]]:
        most = self.workload.most_workers
        if not gpus:
            return [[] for _ in range(most if self.workload.uses_cpu_workers else 1)]
        return worker_groups(stages, gpus)[:most] if most > 1 else [gpus]

    def _clear_for_workers(self, wanted: Model, device: str) -> list[list[Gpu]]:
        """If the cards hold several copies, unload the models and return each worker's cards."""
        gpus = _survey(device)
        stages = self._stages(self._loads(wanted, gpus, also_loaded=True), gpus)
        if len(self._groups(stages, gpus)) < 2:
            return []
        for model in self._roles():
            model.close()
        gpus = _survey(device)
        groups = self._groups(stages, gpus)
        notify(self._describe(stages, gpus))
        return groups

    def _describe(self, stages: list[list[ModelLoad]], gpus: list[Gpu]) -> str:
        first, *more = self._groups(stages, gpus)
        main, *later = (place(loads, first) for loads in stages)
        parts = [placement.describe() for placement in reversed(_without_helpers(main))]
        for *_, placement in later:
            purpose = "samples" if placement.load.engine == "vllm" else "gradients"
            if placement.describe() not in parts:
                parts.append(f"for {purpose}, {placement.describe()}")
        line = f"Plan: {'; '.join(parts)}."
        if not more:
            return line
        others = [gpu for group in more for gpu in group]
        where = f", the others on {name_gpus(others)}" if others else ""
        return f"{line} {1 + len(more)} workers each load this{where}."

    def _say(self, placements: Sequence[Placement]) -> None:
        shown = [placement for placement in placements if self.announces or placement.spilled]
        parts = [placement.describe() for placement in reversed(shown)]
        if new := [part for part in parts if part not in self._said]:
            self._said.update(new)
            notify(f"Plan: {'; '.join(new)}.")


def _survey(device: str) -> list[Gpu]:
    from miaforge.evaluate.backends.local import hardware

    return hardware.survey(device)


def _without_helpers(placements: Iterable[Placement]) -> list[Placement]:
    return [placement for placement in placements if placement.load != _HELPER_MODELS]


def _for_vllm(load: ModelLoad) -> ModelLoad:
    dtype = "float32" if load.dtype == "split" else load.dtype
    return replace(load, dtype=dtype, engine="vllm", extra_bytes=0)


def _for_gradients(load: ModelLoad) -> ModelLoad:
    kept = _BACKWARD_BYTES * _BACKWARD_TOKENS * load.size.layers * load.size.width
    return replace(load, dtype="float32", extra_bytes=kept)
