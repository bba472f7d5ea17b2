"""Constants on the device. Those that a plan brings share a few large buffers, and later plans find them there."""

import threading
from collections.abc import Iterable, MutableMapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import pyopencl as cl

from ..geometry.node import Node
from ..runtime import Runtime
from .memory import ALIGNMENT, Home

SLAB_BYTES = 1 << 30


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
    one_copy = threading.Lock()

    def send(buffer: cl.Buffer, node: Node, offset: int) -> Uploaded:
        value = node.evaluate()
        with one_copy:
            cl.enqueue_copy(runtime.queue, buffer, value.reshape(-1).view("u1"), dst_offset=offset)
        return Uploaded(Home(buffer, offset // node.dtype.itemsize), value.nbytes)

    for offsets, size in zip(slabs, sizes):
        buffer = cl.Buffer(runtime.context, cl.mem_flags.READ_ONLY, size)
        # numpy lets go of the interpreter while it rearranges weights, which is most of a warm start.
        with ThreadPoolExecutor(4) as threads:
            for node, uploaded in zip(offsets, threads.map(partial(send, buffer), offsets, offsets.values())):
                found[node] = known[node.key] = uploaded
    return {node: uploaded for node, uploaded in found.items() if uploaded}
