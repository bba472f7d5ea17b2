"""Constants on the device. Those that a plan brings share a few large buffers, and later plans find them there."""

from collections import deque
from collections.abc import Iterable, Iterator, MutableMapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyopencl as cl

from ..geometry.node import Node
from ..runtime import Runtime
from .memory import ALIGNMENT, Home

SLAB_BYTES = 1 << 30
_THREADS = 4


@dataclass(eq=False)
class Uploaded:
    home: Home
    nbytes: int


def upload(runtime: Runtime, nodes: Iterable[Node], known: MutableMapping[bytes, Uploaded]) -> dict[Node, Uploaded]:
    """Where each node lies, once those that are not `known` by their key have been computed and copied."""
    found = {node: known.get(node.key) for node in nodes}
    limit = min(SLAB_BYTES, runtime.capabilities.max_allocation)
    slabs: list[dict[Node, int]] = []
    sizes: list[int] = []
    for node in (node for node, uploaded in found.items() if not uploaded):
        nbytes = node.size * node.dtype.itemsize
        if not slabs or sizes[-1] + nbytes > limit:
            slabs.append({})
            sizes.append(0)
        slabs[-1][node] = sizes[-1]
        sizes[-1] += nbytes + -nbytes % ALIGNMENT
    for offsets, size in zip(slabs, sizes):
        buffer = cl.Buffer(runtime.context, cl.mem_flags.READ_ONLY, size)
        for (node, offset), value in zip(offsets.items(), _evaluated(offsets)):
            cl.enqueue_copy(runtime.queue, buffer, value.reshape(-1).view("u1"), dst_offset=offset)
            found[node] = known[node.key] = Uploaded(Home(buffer, offset // node.dtype.itemsize), value.nbytes)
    return {node: uploaded for node, uploaded in found.items() if uploaded}


def _evaluated(nodes: Iterable[Node]) -> Iterator[np.ndarray]:
    """On threads, since rearranging weights is most of a warm start. Only a few wait in memory at a time."""
    with ThreadPoolExecutor(_THREADS) as threads:
        ahead: deque[Future[np.ndarray]] = deque()
        for node in nodes:
            ahead.append(threads.submit(node.evaluate))
            if len(ahead) > _THREADS:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
