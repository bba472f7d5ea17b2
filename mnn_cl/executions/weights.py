"""Lays constant weights out as each core reads them. The results are lazy constants, shared by all plans."""

import numpy as np

from ..geometry.lowbit import Dequantize, unpack
from ..geometry.movement import concat, pad_to_multiple, stack
from ..geometry.node import HALF_MAX, Elementwise, post_order
from ..geometry.patterns import inputs_of
from ..geometry.tensor import Tensor, constant
from ..geometry.view import compose
from .launch import Job


def kind(job: Job, weights: Tensor) -> str:
    """How a table, or the right operand of a product, is best kept."""
    if not weights.is_constant:
        return "variable"
    if isinstance(weights.node.primitive, Dequantize):
        return "packed"
    if weights.dtype not in (np.float16, np.float32):
        return weights.dtype.name
    # Half precision has to hold the weights without overflow, and mostly as normal numbers.
    if job.target.storage_type(job.node) == np.float16 and 2**-10 <= job.target.magnitude(weights.node) <= HALF_MAX:
        return "float16"
    return "float32"


def in_panels(weights: Tensor, columns: int, overlap: int = 1) -> Tensor:
    """The same [batch, depth, columns], padded, and lying in memory as panels of this many columns.

    The last vector of `overlap` columns starts early enough to be whole.
    """
    batch, depth, count = weights.shape
    # Only the last panel is patched, so that the others are copied once.
    even = count // columns * columns
    first, last = weights[..., :even], weights[..., even:]
    if ragged := count % overlap:
        last = concat([last[..., :-ragged], weights[..., -overlap:]], 2)
    parts = (x.reshape(batch, depth, -1, columns) for x in (first, pad_to_multiple(last, 2, columns)) if x.size)
    panels = concat([x.permute(0, 2, 1, 3) for x in parts], 1).copy()
    return panels.permute(0, 2, 1, 3).reshape(batch, depth, -1)


def in_stages(weights: Tensor) -> Tensor:
    """[batch, stage, plane, column, 128 bytes of depth], for the matrix core."""
    planes = [weights]
    if weights.dtype == np.float32:
        spread = weights * float(2**13 + 1)  # Veltkamp's splitting, which rounds to 11 bits
        upper = spread - (spread - weights)
        planes = [upper, weights - upper]
    line = 128 // weights.dtype.itemsize
    padded = pad_to_multiple(pad_to_multiple(stack(planes, 1), 2, line), 3, 8)
    return padded.reshape(*padded.shape[:2], -1, line, padded.shape[3]).permute(0, 2, 1, 4, 3).copy()


def unpacked_on_load(job: Job, weights: Tensor) -> Tensor | None:
    """Low-bit [batch, depth, columns] as elementwise work on their packed codes, fused into the job's load."""
    node, (batch, depth, columns) = weights.node, weights.shape
    assert isinstance(node.primitive, Dequantize)
    bits, block = node.primitive.bits, node.primitive.block
    packed, *factors = inputs_of(node)

    def by_weight(factor: Tensor) -> Tensor | None:
        adjacent_columns = factor.permute(1, 0).copy().permute(1, 0)
        repeated = adjacent_columns[:, :, None].expand(*factor.shape, block).reshape(*node.shape)
        view = compose(weights.view, repeated.view)
        return view and Tensor(repeated.node, view)

    scale, offset = map(by_weight, factors)
    if not scale or not offset or (bits == 4 and depth % 2):
        return None
    codes = unpack(packed, bits)[:, : node.shape[1]].through(weights.view)
    if bits == 4:
        stored = (codes[:, ::2] | codes[:, 1::2] << 4).copy()
        twice = stored[:, :, None].expand(batch, depth // 2, 2, columns).reshape(*weights.shape)
        shifts = constant([0, 4], np.uint8)[:, None].expand(depth // 2, 2, 1).reshape(depth, 1)
        codes = (twice >> shifts) & 15
    else:
        stored = codes = codes.copy()
    result = codes.astype(np.float32) * scale + offset
    steps = post_order(
        [result.node], lambda step: [x.node for x in step.inputs if isinstance(x.node.primitive, Elementwise)]
    )
    job.group.fused.update(step for step in steps if isinstance(step.primitive, Elementwise))
    return result
