"""Joins consecutive small units into one launch, since a launch costs the driver more than they cost the device.

kernels/nvidia_chain.cl says how they keep their order.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
import pyopencl as cl

from ..runtime import Runtime, kernel_source
from .code import Code, lines
from .unit import Unit

SHORTEST = 8
"""Fewer units are not worth a program of their own."""

MAX_MEMORIES = 16

_GLOBAL_NAME = re.compile(r"(?:INLINE [^(\n]*?|KERNEL )(\w+)\(|^DEFINE_\w+\((\w+)|^(?:typedef .*|}) (\w+);$", re.M)
_MACRO = re.compile(r"^#define (\w+)", re.M)
_PARAMETERS = re.compile(r"^#define PARAMETERS (.*)", re.M)


def chained(runtime: Runtime, units: Sequence[Unit], reports: cl.MemoryObject) -> Iterator[Unit]:
    for can_join, group in groupby(units, lambda unit: unit.link is not None):
        run = list(group)
        if can_join and len(run) >= SHORTEST and len({m for unit in run for m in unit.memories}) <= MAX_MEMORIES:
            yield _chain(runtime, run, reports)
        else:
            yield from run


def _chain(runtime: Runtime, units: Sequence[Unit], reports: cl.MemoryObject) -> Unit:
    links = [unit.link for unit in units if unit.link]
    codes = sorted({link.code for link in links}, key=lambda code: code.text)
    memories = {m: at for at, m in enumerate(dict.fromkeys(m for unit in units for m in unit.memories))}
    groups = [unit.groups for unit in units]

    # The table starts with the place of each group's record. The order of a record's fields is in the kernel.
    records, places, first = [], [sum(groups)], 0
    for position, (unit, link) in enumerate(zip(units, links)):
        used = [memories[memory] for memory in unit.memories]
        awaited, is_last = groups[position - 1] if position else 0, position == len(units) - 1
        head = [codes.index(link.code), position, first, unit.groups, awaited, is_last]
        records.append([*head, used[link.weights[0]], *link.weights[1:], *used, *unit.numbers])
        places.append(places[-1] + len(records[-1]))
        first += unit.groups
    longest = max(map(len, records))
    table = np.concatenate([np.repeat(places[:-1], groups), *records, np.zeros(longest)]).astype(np.int32)

    size = max(unit.group_size for unit in units)
    query = cl.kernel_work_group_info.LOCAL_MEM_SIZE
    local_bytes = max(unit.kernel.get_work_group_info(query, runtime.device.handle) for unit in units)
    kernel = chain_code(codes, size, local_bytes, longest).kernel(runtime)
    own = [
        cl.Buffer(runtime.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
        for values in (table, np.zeros(32 * (len(units) + 1), np.int32))
    ]
    spare = [None] * (MAX_MEMORIES - len(memories))
    return Unit(kernel, sum(groups), size, f"chain of {len(units)}", [*own, reports, *memories, *spare])


def chain_code(codes: Sequence[Code], group_size: int, local_bytes: int, record_length: int) -> Code:
    slots = [f"memory{index}" for index in range(MAX_MEMORIES)]
    choices = "".join(f"(index) == {at} ? {slot} : " for at, slot in enumerate(slots[:-1]))
    macros = {
        "CHAIN_GROUP_SIZE": group_size,
        "LOCAL_BYTES": local_bytes + 128,
        "RECORD_LENGTH": record_length,
        "MEMORIES": ", ".join(f"global uchar *{slot}" for slot in slots),
        "MEMORY(index)": f"({choices}{slots[-1]})",
        "EACH_BODY": " ".join(_call(index, code) for index, code in enumerate(codes)),
    }
    bodies = lines(_renamed(index, code) for index, code in enumerate(codes))
    text = (
        bodies + lines(f"#define {name} {value}" for name, value in macros.items()) + kernel_source("nvidia_chain.cl")
    )
    widths = frozenset().union(*(code.widths for code in codes))
    amend = next((code.amend for code in codes if code.amend), None)
    return Code("chain", text, widths, ("CHAINED",), any(code.exact_division for code in codes), amend)


def _renamed(index: int, code: Code) -> str:
    """The code with a suffix on each of its global names, and with none of its macros left defined."""
    names = sorted({"Numbers", *("".join(found) for found in _GLOBAL_NAME.findall(code.text))})
    size = f"enum {{ GROUP_SIZE_{index} = GROUP_SIZE }};\n"
    undefined = lines(f"#undef {name}" for name in dict.fromkeys([*names, *_MACRO.findall(code.text)]))
    return lines(f"#define {name} {name}_{index}" for name in names) + code.text + size + undefined


def _call(index: int, code: Code) -> str:
    (declared,) = _PARAMETERS.findall(code.text)
    types = [parameter.partition("*")[0] for parameter in declared.split(", ")[:-1]]
    pointers = "".join(f"({pointee}*)pointers[{at}], " for at, pointee in enumerate(types))
    return f"BODY({index}, {code.name}_{index}({pointers}CONTEXT_OF({index}, {len(types)})))"
