"""Sixteen float32 values that a kernel treats as one number, and the CPU as one to four vector registers.

numba vectorises long loops by itself, but not the few pixels that a splat covers. With this type `a * b + 1` is one
instruction for sixteen of them. A comparison gives flags, for `where` and `bits`. It exists only inside kernels.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

type Lanes = Any
WIDTH = 16
_INDEX = ir.IntType(32)
_FLOATS, _INTEGERS, _FLAGS = (ir.VectorType(kind, WIDTH) for kind in (ir.FloatType(), _INDEX, ir.IntType(1)))
_FAST = ("contract", "nsz")


class _Type(types.Type):
    pass


_LANES, _MASK = _Type("gofer_lanes"), _Type("gofer_mask")
register_model(_Type)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS if kind == _LANES else _FLAGS))


def _instruction(result: Any, build: Callable[..., Any]) -> Callable[..., Any]:
    """Typing and code for `build(builder, *vectors)`. A plain number stands for sixteen of itself."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def spread(value: Any, kind: Any) -> Any:
            if isinstance(kind, _Type):
                return value
            first = builder.insert_element(_FLOATS(None), context.cast(builder, value, kind, types.float32), _INDEX(0))
            return builder.shuffle_vector(first, first, _INTEGERS(None))

        return build(builder, *map(spread, values, signature.args, strict=True))

    return lambda *kinds: (result(*kinds), generate)


def _unary(result: Any, build: Callable[..., Any]) -> Any:
    return intrinsic(lambda typing, a: _instruction(result, build)(a))


def _binary(result: Any, build: Callable[..., Any]) -> Any:
    return intrinsic(lambda typing, a, b: _instruction(result, build)(a, b))


def _operator(symbol: Any, result: Any, build: Callable[..., Any]) -> None:
    apply = _binary(result, build)
    overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if _Type in (type(a), type(b)) else None)


def _call(name: str) -> Callable[..., Any]:
    def build(builder: Any, value: Any) -> Any:
        kind = ir.FunctionType(_FLOATS, [_FLOATS])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}f32"), [value])

    return build


def _power_of_two(builder: Any, whole: Any) -> Any:
    exponent = builder.add(builder.fptosi(whole, _INTEGERS), _INTEGERS([127] * WIDTH))
    return builder.bitcast(builder.shl(exponent, _INTEGERS([23] * WIDTH)), _FLOATS)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.gep(builder.bitcast(data, _FLOATS.as_pointer()), [values[1]])


@intrinsic
def load(typing: Any, array: Any, row: Any) -> Any:
    """Row `row` of a contiguous float32 array whose last axis is `WIDTH` long, counted as if it had two axes."""
    return _LANES(array, types.intp), lambda *call: call[1].load(_address(*call), align=4)


@intrinsic
def store(typing: Any, array: Any, row: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values), align=4)

    return types.void(array, types.intp, value), generate


@intrinsic
def where(typing: Any, flags: Any, a: Any, b: Any) -> Any:
    return _instruction(_LANES, ir.IRBuilder.select)(flags, a, b)


for _symbol, _name in (
    (operator.add, "fadd"),
    (operator.sub, "fsub"),
    (operator.mul, "fmul"),
    (operator.truediv, "fdiv"),
):
    _operator(_symbol, _LANES, lambda builder, a, b, name=_name: getattr(builder, name)(a, b, flags=_FAST))
_operator(operator.lt, _MASK, lambda builder, a, b: builder.fcmp_ordered("<", a, b))
_operator(operator.gt, _MASK, lambda builder, a, b: builder.fcmp_ordered(">", a, b))
_operator(operator.and_, _MASK, ir.IRBuilder.and_)

maximum = _binary(_LANES, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
minimum = _binary(_LANES, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
sqrt, floor = _unary(_LANES, _call("sqrt")), _unary(_LANES, _call("floor"))
power_of_two = _unary(_LANES, _power_of_two)  # of whole numbers from -126 to 127
bits = _unary(types.uint16, lambda builder, flags: builder.bitcast(flags, ir.IntType(WIDTH)))  # lane i is bit i
