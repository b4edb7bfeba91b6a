"""Which GPUs hold which model. These are pure functions of the models' sizes and the cards'."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from miaforge.core.errors import InputError

GB = 10**9
AMPERE = (8, 0)  # the first cards with bfloat16, and those that the kernels of `split` need
_HEADROOM_SHARE, _LEAST_HEADROOM = 0.1, 2 * GB  # of each card, for batches and CUDA itself
_VLLM_WORKING_BYTES = 2 * GB  # on each of its cards, for activations and CUDA graphs
_VLLM_CACHED_TOKENS = 8192  # the fewest keys and values with which the engine is worth starting
_VALUE_BYTES = {"bfloat16": 2, "float16": 2, "split": 4, "float32": 4, "float64": 8}


@dataclass(frozen=True)
class Gpu:
    index: int  # as torch numbers it
    name: str
    total: int  # bytes
    free: int
    capability: tuple[int, int] = AMPERE

    @property
    def headroom(self) -> int:
        return max(int(_HEADROOM_SHARE * self.total), _LEAST_HEADROOM)

    @property
    def room(self) -> int:
        """The bytes that models may take."""
        return max(0, self.free - self.headroom)

    @property
    def when_idle(self) -> "Gpu":
        return replace(self, free=self.total)


@dataclass(frozen=True)
class ModelSize:
    """What a model's configuration and files say of the memory that it needs."""

    parameters: int
    stored_dtype: str = "float32"
    model_type: str = ""
    is_in_transformers: bool = True  # vLLM runs some architectures that it cannot build
    largest_layer: int = 0  # the parameters of the largest part that must stay on one card
    layers: int = 0
    width: int = 0
    heads: int = 0
    key_heads: int = 0
    head_width: int = 0
    quantised_bytes: int | None = None  # of a quantised model's files
    # transformers unpacks some formats to half precision, on cards below this capability.
    packed_from: tuple[int, int] = (0, 0)


@dataclass(frozen=True)
class ModelLoad:
    """A model in its role, as it is to be loaded."""

    role: str
    name: str
    size: ModelSize
    dtype: str
    engine: str = "transformers"  # or "vllm"
    extra_bytes: int = 0  # beyond the weights, such as an optimiser's state
    tensor_parallel: int | None = None

    def weight_bytes(self, gpus: Sequence[Gpu]) -> int:
        size = self.size
        stays_packed = self.engine == "vllm" or all(
            gpu.capability >= size.packed_from for gpu in gpus
        )
        if size.quantised_bytes is not None and stays_packed:
            return size.quantised_bytes
        return size.parameters * _VALUE_BYTES[self.dtype]


@dataclass(frozen=True)
class Placement:
    load: ModelLoad
    gpus: tuple[Gpu, ...] = ()  # none on the CPU
    taken: tuple[int, ...] = ()  # the bytes that it takes of each
    spilled: int = 0  # the bytes that fit on no GPU
    # For a model that transformers spreads or offloads: the most bytes of weights on each GPU.
    weight_limits: dict[int, int] = field(default_factory=dict)

    def describe(self) -> str:
        load, weights = self.load, self.load.weight_bytes(self.gpus)
        where = f"on {name_gpus(self.gpus)}" if self.gpus else "on the CPU"
        engine = " with vLLM" if load.engine == "vllm" else ""
        line = f"{load.role} {load.name}{engine} in {load.dtype}, {name_bytes(weights)} {where}"
        if not self.spilled:
            return line
        if load.engine == "vllm":
            return f"{line}, which is {name_bytes(self.spilled)} more than vLLM has room for"
        return f"{line}, but {name_bytes(self.spilled)} spills to main memory, which is far slower"


def place(loads: Sequence[ModelLoad], gpus: Sequence[Gpu]) -> list[Placement]:
    """Put models that are loaded together on the fewest cards that hold each, in the given order.

    vLLM takes all the room that is left on its cards, so a model that it runs comes last.
    """
    rooms = {gpu: gpu.room for gpu in gpus}
    placements = []
    for load in loads:
        if load.engine == "vllm":
            placement = _in_equal_parts(load, rooms)
        else:
            placement = _layer_by_layer(load, rooms)
        for gpu, taken in zip(placement.gpus, placement.taken, strict=True):
            rooms[gpu] -= taken
        placements.append(placement)
    return placements


def fits(loads: Sequence[ModelLoad], gpus: Sequence[Gpu]) -> bool:
    for load in loads:
        if load.engine == "vllm" and (load.tensor_parallel or 0) > len(gpus):
            return False
    return not any(placement.spilled for placement in place(loads, gpus))


def worker_groups(stages: Sequence[Sequence[ModelLoad]], gpus: Sequence[Gpu]) -> list[list[Gpu]]:
    """The most groups of cards that can each do a whole run; or all cards, as one group.

    Args:
        stages: The sets of models that a run has loaded at one time.
        gpus: The cards. One that another job has filled is left out.
    """
    groups: list[list[Gpu]] = []
    group: list[Gpu] = []
    for gpu in sorted(gpus, key=lambda gpu: -gpu.room):
        group.append(gpu)
        if all(fits(loads, group) for loads in stages):
            groups.append(sorted(group, key=lambda gpu: gpu.index))
            group = []
    return sorted(groups, key=lambda group: group[0].index) if len(groups) > 1 else [list(gpus)]


def name_gpus(gpus: Sequence[Gpu]) -> str:
    numbers = ", ".join(str(index) for index in sorted(gpu.index for gpu in gpus))
    names = ", ".join(name for name, _ in groupby(sorted(gpu.name for gpu in gpus)))
    return f"{'GPU' if len(gpus) == 1 else 'GPUs'} {numbers} ({names})"


def name_bytes(count: int) -> str:
    return f"{count / GB:,.1f} GB" if count >= GB else f"{max(1, round(count / 1e6))} MB"


def _layer_by_layer(load: ModelLoad, rooms: dict[Gpu, int]) -> Placement:
    """As transformers spreads a model: whole layers on each card, and the rest in main memory."""
    if not rooms:
        return Placement(load)
    roomiest = sorted(rooms, key=lambda gpu: -rooms[gpu])
    weights = load.weight_bytes(roomiest)
    needed = weights + load.extra_bytes
    if needed <= rooms[roomiest[0]]:
        return Placement(load, (roomiest[0],), (needed,))
    layer = load.size.largest_layer * _VALUE_BYTES[load.dtype]
    # A card's last layer may just fail to fit, so each is counted on for one layer less.
    usable: dict[Gpu, int] = {}
    for gpu in roomiest:
        if sum(usable.values()) < needed and (room := rooms[gpu] - layer * needed // weights) > 0:
            usable[gpu] = room
    gpus = tuple(sorted(usable, key=lambda gpu: gpu.index))
    held = min(needed, sum(usable.values()))
    taken = tuple(held * usable[gpu] // sum(usable.values()) for gpu in gpus)
    limits = {
        gpu.index: part * weights // needed + layer for gpu, part in zip(gpus, taken, strict=True)
    }
    if gpus and held == needed:
        limits[gpus[0].index] += layer  # which transformers keeps free there for offloaded layers
    return Placement(load, gpus, taken, needed - held, limits)


def _in_equal_parts(load: ModelLoad, rooms: dict[Gpu, int]) -> Placement:
    """As vLLM spreads a model: the same share of every layer on each card."""
    wanted, size = load.tensor_parallel, load.size
    if wanted and wanted > max(1, len(rooms)):
        found = f"are {len(rooms)}" if len(rooms) > 1 else f"is {'one' if rooms else 'none'}"
        raise InputError(f"--tensor-parallel {wanted} needs as many GPUs, and there {found}")
    if not rooms:
        return Placement(load)
    # A model that shares a card with the engine needs working memory of its own.
    left = {
        gpu: max(0, room - _VLLM_WORKING_BYTES) if room < gpu.room else room
        for gpu, room in rooms.items()
    }
    roomiest = sorted(left, key=lambda gpu: -left[gpu])
    token_bytes = 2 * size.layers * size.key_heads * size.head_width * _VALUE_BYTES[load.dtype]
    needed = load.weight_bytes(roomiest) + load.extra_bytes + _VLLM_CACHED_TOKENS * token_bytes
    for count in [wanted] if wanted else _even_splits(size, len(rooms)):
        share = left[roomiest[count - 1]]
        lacking = needed + count * (_VLLM_WORKING_BYTES - share)
        if lacking <= 0:
            break
    gpus = tuple(sorted(roomiest[:count], key=lambda gpu: gpu.index))
    return Placement(load, gpus, (share,) * count, max(0, lacking))


def _even_splits(size: ModelSize, most: int) -> list[int]:
    """Each card must get the same number of heads, and of key heads unless they are repeated."""
    return [
        count
        for count in range(1, most + 1)
        if size.heads % count == 0 and (size.key_heads % count == 0 or count % size.key_heads == 0)
    ]
