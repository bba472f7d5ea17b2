"""Fused attention."""

import numpy as np

from ..geometry.attention import Attention
from ..geometry.view import ceil_div
from .launch import Job, Launch, Parameters, execution, is_plain


@execution(Attention)
def attention(job: Job, primitive: Attention) -> list[Launch]:
    query, key, value, *bias = job.inputs
    operands = {"query": query, "key": key, "value": value}
    batch, queries, _ = query.shape
    problem = f"attention {query.shape} {value.shape} {job.operand_types} {' '.join(job.target.cores)}"
    chosen = job.choose(problem, [*_matrix_tilings(job), *_portable_tilings(job)])
    if chosen["core"] == "mma":
        launch = Launch(job, ["nvidia.cl", "nvidia_attention.cl"], "attention_matrix")
        launch.define(KEY_FEATURES=key.shape[2], VALUE_FEATURES=value.shape[2])
        for name, x in operands.items():
            launch.pointer(f"{name}_at", x)
        launch.store(width=2)
    else:
        launch = Launch(job, ["attention.cl"], "attention")
        launch.define(KEY_VECTORS=ceil_div(key.shape[2], 4), VALUE_VECTORS=ceil_div(value.shape[2], 4))
        launch.define(TILE_Q=chosen["block"] * 8 // chosen["group"])
        for name, x in operands.items():
            launch.fetch(f"load_{name}", x, fill=0)
        launch.widths.add(1)
        launch.store(width=4)
    launch.define(BIASED=bool(bias), NAN_IS_ZERO=primitive.nan_is_zero)
    if bias:
        launch.load("load_bias", bias[0])
    launch.scalars(np.dtype(np.float32), SCALE=primitive.scale)
    launch.sizes(QUERIES=queries, KEYS=key.shape[1])
    launch.divisors(BLOCKS=ceil_div(queries, chosen["block"]))
    launch.grid(batch * ceil_div(queries, chosen["block"]), chosen["group"])
    return [launch]


def _matrix_tilings(job: Job) -> list[Parameters]:
    operands = job.inputs[:3]
    if "mma" not in job.target.matrix or job.target.storage_type(job.node) != np.float16:
        return []
    if not all(is_plain(job.in_memory(x), np.float16, 8) and x.shape[2] % 16 == 0 for x in operands):
        return []
    return [
        {"core": "mma", "block": block, "group": 2 * block}
        for block in (64, 128, 32)
        if 2 * block <= job.target.group_size
    ]


def _portable_tilings(job: Job) -> list[Parameters]:
    """Blocks of queries with their groups, the likely fastest first."""
    (batch, queries, features), values, target = job.inputs[0].shape, job.node.shape[2], job.target

    def local_bytes(block: int) -> int:
        pitch = ceil_div(features, 4) | 1
        return 16 * (block * (pitch + 11) + 32 * max(pitch, ceil_div(values, 32) * 8))

    sizes = [(32, 64), (64, 128), (32, 128), (16, 64), (8, 64), (1, 8)]
    fitting = [
        size for size in sizes if size[1] <= max(target.group_size, 8) and local_bytes(size[0]) <= target.local_memory
    ]
    if 4 * batch * queries < target.busy_items:
        fitting.sort(key=lambda size: size != (16, 64))
    return [{"core": "local", "block": block, "group": group} for block, group in fitting]
