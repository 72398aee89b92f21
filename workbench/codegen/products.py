"""Matrix products on tensors: which way round to compute each, and in which layout.

A `Product` is quick in two forms. In one the rows of `b` are contiguous, and an entry of `a` times
a row of `b` is added to a row of the result. In the other the rows of `a` and the columns of `b`
are, and each entry of the result is a dot product.
"""

import math
from typing import Any

import numpy as np

from workbench.codegen.scalar import Unsupported, common_dtype
from workbench.codegen.statements import Callback, Loop, Product
from workbench.codegen.tensor import Tensor, defines
from workbench.codegen.views import View
from workbench.ops.contraction_einsum import spelled_out

BLAS_FROM = 1 << 30  # multiplications
CUBLAS_FROM = 1 << 22  # CuPy's product is faster than ours, but ends a CUDA graph
# A product of fewer rows cannot keep a core busy, so those of all a loop's steps are made as one.
FEW_ROWS = 16
_MOST_HOISTED_BYTES = 1 << 23  # unless the steps' rows are about as large themselves
_LONGEST_SUM, _BLOCK = 1024, 512  # longer ones go in blocks, for accuracy and for the cache
# Rough costs, in vector multiplications.
_VECTOR_BYTES, _COPYING_AN_ENTRY, _ADDING_UP_A_VECTOR = 64, 1, 10


@defines(np.matmul)
def matmul(a: Any, b: Any) -> Any:
    some = a if type(a) is Tensor else b
    a, b = some.lift(a), some.lift(b)
    dtype = common_dtype(a, b)
    a, b = a.astype(dtype, copy=False), b.astype(dtype, copy=False)
    dropped = (-2,) * (a.ndim == 1) + (-1,) * (b.ndim == 1)
    a, b = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    return _for_all_steps(a, b).squeeze(dropped)


def over_steps(x: Tensor, loop: Loop, count: int) -> Tensor | None:
    """If each step of `loop` sees another part of an array from outside: all those parts."""
    view, counter = x.view, loop.counter.buffer
    stride = sum([step for index, step in view.shifts if index is counter])
    view = view._replace(shifts=tuple([each for each in view.shifts if each[0] is not counter]))
    if view.depth >= counter.depth:
        return None
    return x.showing(view._replace(shape=(count, *view.shape), strides=(stride, *view.strides)))


def _for_all_steps(a: Tensor, b: Tensor) -> Any:
    builder = a.builder
    loop = builder.loops[-1]
    if loop is None or type(loop.count) is not int or loop.condition or a.ndim + b.ndim > 4:
        return _product(a, b)
    depth = loop.counter.buffer.depth
    if b.shape[1] == 1 < len(a) and a.view.depth < depth:
        return _for_all_steps(b.T, a.T).T
    rows = over_steps(a, loop, loop.count)
    if rows is None or b.view.depth >= depth or len(a) >= FEW_ROWS or builder.floor >= depth:
        return _product(a, b)
    nbytes = loop.count * len(a) * b.shape[1] * b.itemsize
    if nbytes > _MOST_HOISTED_BYTES and b.shape[1] > 4 * len(b):
        return _product(a, b)
    with builder.hoisted_to(depth - 1):
        return _product(rows, b).row(a.showing(loop.counter))


def _product(a: Tensor, b: Tensor) -> Any:
    (rows, inner), columns = a.shape[-2:], b.shape[-1]
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*batch, rows, columns)
    if inner == 1:
        return a * b
    if _is_ones(a) and rows == 1:  # how the gradient of a bias is summed
        return b.sum(-2, keepdims=True).broadcast_to(shape)
    if _is_ones(b) and columns == 1:
        return a.sum(-1, keepdims=True).broadcast_to(shape)
    if a.dtype.kind != "f" or rows == columns == 1:
        if a.size * columns > 1 << 22:
            raise Unsupported("it is a large product of integers")
        return (a[..., None, :] * b.mT[..., None, :, :]).sum(-1, a.dtype)
    if b.ndim == 2 < a.ndim and (flat := a.reshaped_view((-1, inner))) is not None:
        return _product(flat, b).reshape(shape)
    result = a.empty(shape)
    multiply_into(result, a, b, accumulates=False)
    return result


def _is_ones(x: Tensor) -> bool:
    return isinstance(x.view.buffer.constant, np.generic) and bool(x.view.buffer.constant == 1)


def multiply_into(target: Tensor, a: Tensor, b: Tensor, accumulates: bool) -> None:
    if target.builder.device != "cpu" and target.size * a.shape[-1] >= CUBLAS_FROM:
        a, b = (x.broadcast_to((*target.shape[:-2], *x.shape[-2:])) for x in (a, b))
        target.builder.add(Product(target.view, a.view, b.view, accumulates))  # in any layout
        return
    if target.size * a.shape[-1] >= BLAS_FROM:
        result = target.empty(target.shape) if accumulates else target
        views = [a.view, b.view], [result.view]
        target.builder.add(Callback(_by_blas, *views, "BLAS has this large product"))
        if accumulates:
            target += result
        return
    by_rows, by_columns, by_dots = _costs(target, a, b)
    if by_dots < min(by_rows, by_columns):
        _in_blocks(target, _with_rows(a), _with_rows(b.mT).mT, accumulates)
        return
    if by_columns < by_rows:
        target, a, b = target.mT, b.mT, a.mT
    if _has_rows(target):
        _in_blocks(target, a, _with_rows(b), accumulates)
    else:
        result = target.empty(target.shape)
        _in_blocks(result, a, _with_rows(b), False)
        target.store(target + result if accumulates else result)


def _by_blas(inputs: list[Any], outputs: list[Any]) -> None:
    np.matmul(*inputs, out=outputs[0])  # type: ignore[call-overload]


def _costs(target: Tensor, a: Tensor, b: Tensor) -> tuple[float, float, float]:
    (rows, columns), inner = target.shape[-2:], a.shape[-1]

    def vectors(count: int) -> int:
        return math.ceil(count * int(target.itemsize) / _VECTOR_BYTES)

    def arranging(x: Tensor) -> int:
        is_free = _has_rows(x) or (x.view.buffer is not target.view.buffer and _is_invariant(x))
        return 0 if is_free else x.shape[-2] * x.shape[-1] * _COPYING_AN_ENTRY

    return (
        rows * inner * vectors(columns) + arranging(b) + arranging(target),
        columns * inner * vectors(rows) + arranging(a.mT) + arranging(target.mT),
        rows * columns * (1.2 * vectors(inner) + _ADDING_UP_A_VECTOR)
        + (arranging(a) + arranging(b.mT)),
    )


def _has_rows(x: Tensor) -> bool:
    return bool(x.shape[-1] == 1 or x.view.strides[-1] == 1)


def _is_invariant(x: Tensor) -> bool:
    builder = x.builder
    return any(builder.loops[max(x.view.depth, builder.floor) + 1 :])


def _with_rows(x: Tensor) -> Tensor:
    """With contiguous rows. For the weights of a loop, the copy is made once ahead of it."""
    if _has_rows(x):
        return x
    if not _is_invariant(x):
        return x.copy("C")
    if x.view not in x.builder.copies:
        with x.builder.hoisted_to(x.view.depth):
            x.builder.copies[x.view] = x.copy("C").view
    return x.showing(x.builder.copies[x.view])


def _in_blocks(target: Tensor, a: Tensor, b: Tensor, accumulates: bool) -> None:
    builder, inner = target.builder, a.shape[-1]
    a, b = (x.broadcast_to((*target.shape[:-2], *x.shape[-2:])) for x in (a, b))
    # A dot product has a sum of its own in each lane of a vector.
    scale = 1 if b.view.strides[-1] == 1 else 8
    count = (inner - 1) // (_BLOCK * scale) if inner > _LONGEST_SUM * scale else 0
    first = inner - count * _BLOCK * scale
    builder.add(Product(target.view, a[..., :first].view, b[..., :first, :].view, accumulates))
    if count:
        loop = Loop(builder.allocate((), np.int64), count)
        left, right = (_block_of(x[..., first:], loop.counter, count) for x in (a, b.mT))
        with builder.inside(loop.body, loop):
            builder.add(Product(target.view, left.view, right.mT.view, True))
        builder.add(loop)


def _block_of(x: Tensor, number: View, count: int) -> Tensor:
    return x.reshape(*x.shape[:-1], count, -1).row(x.showing(number), x.ndim - 1)


@defines(np.vecdot)
def vecdot(a: Any, b: Any) -> Any:
    return (a * b).sum(-1, common_dtype(a, b))


@defines(np.einsum)
def einsum(subscripts: str, *operands: Any, optimize: Any = False) -> Any:  # noqa: ARG001
    """Two operands make a product of matrices, with their other axes as its batch."""
    terms, output = spelled_out(subscripts, tuple([x.ndim for x in operands]))
    if len(terms) > 2 or any(len(set(term)) < len(term) for term in terms):
        raise Unsupported("it has a repeated label or more than two operands")
    some = next(each for each in operands if type(each) is Tensor)
    tensors = [some.lift(x).astype(common_dtype(*operands), copy=False) for x in operands]
    sizes: dict[str, int] = {}
    for term, x in zip(terms, tensors, strict=True):
        sizes |= {y: max(size, sizes.get(y, 1)) for y, size in zip(term, x.shape, strict=True)}

    def grouped(at: int, *groups: list[str]) -> Any:
        """An operand with one axis for each group of labels, summed over the other labels."""
        term, kept = terms[at], [label for group in groups for label in group]
        x = tensors[at].broadcast_to([sizes[label] for label in term])
        x = x.transpose([term.index(y) for y in (*kept, *[y for y in term if y not in kept])])
        x = x.sum(tuple(range(len(kept), x.ndim)), x.dtype) if len(kept) < x.ndim else x
        return x.reshape([math.prod([sizes[label] for label in group]) for group in groups])

    if len(terms) == 1:
        return grouped(0, *map(list, output))
    batch = [label for label in output if all(label in term for term in terms)]
    left, right = ([y for y in output if y in term and y not in batch] for term in terms)
    summed = [label for label in terms[0] if label in terms[1] and label not in output]
    axes, labels = list(map(list, batch)), batch + left + right
    result = grouped(0, *axes, left, summed) @ grouped(1, *axes, summed, right)
    return result.reshape([sizes[y] for y in labels]).transpose(list(map(labels.index, output)))
