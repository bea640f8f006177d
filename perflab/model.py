"""The three things that perflab is about: a case, a kernel, and the operator that gives both their meaning."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal, InvalidOperation
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

DTYPES: dict[str, np.dtype] = {
    "f32": np.dtype(np.float32),
    "f16": np.dtype(np.float16),
    "qu8": np.dtype(np.uint8),
    "qs8": np.dtype(np.int8),
}
QUANTISED = ("qu8", "qs8")
Shape = tuple[int, ...]
Arrays = tuple[np.ndarray, ...]


class Skip(Exception):
    """Raised by a kernel's `prepare` for a case that it cannot run; the message is the reason."""


def choose(what: str, value: Any, choices: Collection[Any]) -> Any:
    """Return `value`, or refuse it with the valid choices."""
    if value not in list(choices):
        raise ValueError(f"unknown {what} {value!r}; choose from {', '.join(map(str, choices)) or 'none'}")
    return value


def whole_numbers(what: str, value: Any) -> Shape:
    """Read `7`, `1e6`, `(7, 7)`, `"1x7x7x1000"` or `"1, 7, 7, 1000"`."""
    if isinstance(value, str):
        if re.search(r"\d[,.]0\d\d(?!\d|e)", value):
            raise ValueError(f"{what} {value!r} is ambiguous; write it without thousands separators, as 1000 or 8x1000")
        parts: Iterable[Any] = re.split(r"\s*[xX\u00d7*,]\s*|\s+", value.strip().strip("()[]").strip(" ,"))
    else:
        parts = value if isinstance(value, Iterable) else [value]
    try:
        numbers = [Decimal(str(part)) for part in parts]
        if all(abs(number) < 2**63 and number == int(number) for number in numbers):
            return tuple(int(number) for number in numbers)
    except (InvalidOperation, OverflowError, ArithmeticError):
        pass
    raise ValueError(f"{what} {value!r} must be whole numbers below 2**63, such as 1e6 or 1x7x7x1000")


def whole_number(what: str, value: Any, least: int, most: int = 2**31) -> int:
    numbers = whole_numbers(what, value)
    if len(numbers) != 1 or not least <= numbers[0] <= most:
        raise ValueError(f"{what} must be one whole number from {least} to {most:,}, not {value!r}")
    return numbers[0]


def signature(function: Callable[..., Any]) -> inspect.Signature:
    function = getattr(function, "py_func", function)
    return (_remembered_signature if isinstance(function, Hashable) else inspect.signature)(function)


_remembered_signature = lru_cache(256)(inspect.signature)  # a check asks thousands of times


def parameter_names(function: Callable[..., Any]) -> list[str]:
    try:
        names = list(signature(function).parameters)
    except ValueError:  # some built-in functions have no signature
        return []
    return [name for name in names if not (name == "dtype" and is_numpys(function))]  # NumPy's is not a name like "f32"


def is_numpys(function: Callable[..., Any]) -> bool:
    return str(getattr(getattr(function, "func", function), "__module__", "")).partition(".")[0] == "numpy"


def call_with(function: Callable[..., Any], inputs: Sequence[Any], offered: Mapping[str, Any]) -> Any:
    """Call `function` on the inputs and on those of the offered arguments that it names."""
    names = parameter_names(function)[len(inputs) :]
    return function(*inputs, **{name: offered[name] for name in names if name in offered})


@dataclass(frozen=True)
class Cost:
    """The least work that one call must do."""

    bytes_read: int = 0
    bytes_written: int = 0
    ops: int = 0
    items: int = 0
    working_set_bytes: int = 0  # defaults to the bytes moved; larger where arrays have gaps
    arithmetic: str | None = "f32"  # the peak rate that bounds `ops`: "f32", "f64", "int8", "f16" (conversions) or None

    def __post_init__(self) -> None:
        if not self.working_set_bytes:
            object.__setattr__(self, "working_set_bytes", self.bytes_read + self.bytes_written)


@dataclass(frozen=True)
class Parameter:
    """A setting of an operator, named as in its array function."""

    name: str
    default: Any = None
    parse: Callable[[Any], Any] = lambda value: value  # from typed text or a Python value; raises ValueError
    dtypes: tuple[str, ...] = ()  # those that it applies to; empty for all
    required: Mapping[str, Any] = field(default_factory=dict)  # by dtype: the value that a case sets if not told
    choices: tuple[Any, ...] = ()
    ignorable: bool = False  # it does not change the result, so a kernel need not take it
    help: str = ""


@dataclass(frozen=True)
class Case:
    """One problem and the conditions to run it under. `Operator.case` makes a valid one."""

    operator: Operator
    dtype: str
    layout: str
    shape: Shape
    params: Mapping[str, Any] = field(default_factory=dict, hash=False)  # only those that differ from the default
    name: str = ""
    count: int = 1  # how many times in a row a network's pass runs this layer
    value_range: tuple[float, float] | None = None  # of float inputs; None leaves it to the operator
    threads: int = 1
    cache: str = "hot"
    misalign: int = 0  # bytes past a 64-byte boundary at which each buffer starts

    @property
    def arguments(self) -> dict[str, Any]:
        """Everything that a kernel or a reference may name."""
        defaults = {parameter.name: parameter.default for parameter in self.operator.parameters}
        return {"dtype": self.dtype, "layout": self.layout, "threads": self.threads, **defaults, **self.params}

    @cached_property
    def cost(self) -> Cost:
        return self.operator.cost(self)

    def __str__(self) -> str:
        settings = [f"{name}={value}" for name, value in self.params.items()]
        words = [self.operator.name, self.dtype, self.layout, "x".join(map(str, self.shape)), *settings]
        if self.value_range:
            words.append(f"value_range={self.value_range}")
        return " ".join(filter(None, words))


@dataclass(frozen=True)
class StandIn:
    """What a peer computes in place of an operator that it lacks."""

    label: str
    case: Case  # the definition that it is checked against
    inputs: Arrays


@dataclass(frozen=True)
class Call:
    """The timed part of a kernel: `function(*args)`. A Numba function is repeated in native code."""

    function: Callable[..., Any]
    args: tuple[Any, ...] = ()
    returns: bool = False  # the result is the return value, not `out`
    fetch: Callable[[], np.ndarray] | None = None  # untimed: the result, for a library that owns its buffers
    empty: Callable[[], Any] | None = None  # the same call on the smallest problem
    stand_in: StandIn | None = None
    reset: Callable[[], Any] | None = None  # untimed, after each call: restores arguments that the call changes
    cost: Cost | None = None  # as counted from its arguments and result, where the operator does not know it

    def __call__(self) -> Any:
        return self.function(*self.args)


@dataclass(frozen=True)
class Kernel:
    """A way to compute an operator. `prepare(case, inputs, out)` is untimed; it returns the call or raises `Skip`."""

    name: str
    prepare: Callable[[Case, Arrays, np.ndarray], Callable[[], Any]]
    peer: bool = False  # another library's: it may be `inexact` rather than `wrong`
    requires: str = ""  # a module without which it is not offered
    default: bool = True  # it runs when `kernels=` is not given
    sources: tuple[Callable[..., Any], ...] = ()  # the functions to show as its source
    scratch: Callable[[Case], int] | None = None  # the bytes that a prepared call holds beside the case's arrays

    @staticmethod
    def of(function: Kernel | Callable[..., Any], name: str = "") -> Kernel:
        """Make a kernel of a function that takes the inputs, then `out` if it fills one, then any parameters."""
        if isinstance(function, Kernel):
            return replace(function, name=name or function.name)
        if not callable(function):
            raise TypeError(f"a kernel is a name, a function or a perflab.Kernel, not {function!r}")
        label = name or getattr(function, "__name__", type(function).__name__)
        return Kernel(label, partial(bind, function), sources=(function,))

    @property
    def is_plain_function(self) -> bool:
        return isinstance(self.prepare, partial) and self.prepare.func is bind


def bind(function: Callable[..., Any], case: Case, inputs: Arrays, out: np.ndarray) -> Call:
    """Match a plain function's arguments to a case."""
    names = parameter_names(function)[len(inputs) :]
    for parameter in case.operator.parameters:
        if parameter.name in case.params and parameter.name not in names and not parameter.ignorable:
            raise Skip(f"takes no `{parameter.name}`")
    is_numba = hasattr(function, "py_func")
    *arrays, out = (as_bits(array) if is_numba else array for array in (*inputs, out))
    offered = {**case.arguments, "out": out}
    named = {name: offered[name] for name in names if name in offered}
    # NumPy's reductions want an `out` of no axes where the result is one number.
    returns = "out" not in names or (out.shape == (1,) and is_numpys(function))
    if returns:
        named.pop("out", None)
    if unknown := [name for name in names if name not in offered and is_required(function, name)]:
        raise TypeError(
            f"nothing to pass as `{unknown[0]}`: a {case.operator.name} kernel takes {len(inputs)} input"
            f"{'s' * (len(inputs) > 1)} first, then an output that must be named `out` unless it returns the result, "
            f"then any of {', '.join(case.arguments)}"
        )
    if not named:
        return Call(function, tuple(arrays), returns)
    bound = signature(function).bind(*arrays, **named)
    if is_numba:
        bound.apply_defaults()
        return Call(function, tuple(bound.arguments.values()), returns)
    args, keywords = bound.args, bound.kwargs
    return Call(lambda: function(*args, **keywords), (), returns) if keywords else Call(function, args, returns)


def is_required(function: Callable[..., Any], name: str) -> bool:
    parameter = signature(function).parameters[name]
    return parameter.default is parameter.empty and parameter.kind not in (
        parameter.VAR_POSITIONAL,
        parameter.VAR_KEYWORD,
    )


def as_bits(array: np.ndarray) -> np.ndarray:
    """Numba has no float16 on the CPU, so its kernels see f16 as uint16."""
    return array.view(np.uint16) if getattr(array, "dtype", None) == np.float16 else array


@dataclass(frozen=True, eq=False, repr=False)
class Operator:
    """What to compute. Only the first four fields are required."""

    name: str
    reference: Callable[..., Any]  # (*inputs, **arguments that it names) -> the result, before any final rounding
    inputs: Callable[[Case, np.random.Generator], Arrays]
    cost: Callable[[Case], Cost]
    kernels: Sequence[Any] = ()  # functions or Kernels; always Kernels once built
    dtypes: tuple[str, ...] = ("f32",)
    layouts: tuple[str, ...] = ("",)
    axes: tuple[str, ...] = ("n",)  # the names of a shape's numbers
    shape: Shape = ()  # a typical one
    size_axis: tuple[str, int, int] | None = None  # a telling sweep: the axis, from, to
    parameters: tuple[Parameter, ...] = ()
    # Raises ValueError for a case that makes no sense.
    validate: Callable[[Case], None] = lambda case: None
    # A new `out`, strides included. None: as the reference's result, floats in the case's dtype.
    output: Callable[[Case], np.ndarray] | None = None
    # Whether the old contents of `out` are an input; a reference gets them by naming `out`.
    reads_output: Callable[[Case], bool] = lambda case: False
    # The most numbers that are added for one output; 0 where the result is exact. None: measured.
    terms: Callable[[Case], int] | None = None
    # Called like the reference: the sum of those numbers' sizes, which bounds rounding in any order. None: measured.
    magnitude: Callable[..., Any] | None = None
    # (case, inputs, out) -> (inputs, out) views of independent parts, small enough to check in float64.
    pieces: Callable[[Case, Arrays, np.ndarray], Iterable[tuple[Arrays, np.ndarray]]] | None = None
    # Whether a kernel must be right on values other than those of `inputs`: False where they are sorted, say.
    any_values: bool | None = None
    # (case, inputs, out) -> a replacement for the usual checker, where results are not one array, as in a race.
    checker: Callable[[Case, Arrays, np.ndarray], Any] | None = None
    # (dtype, layout) -> the conformance grid, as (shape, params).
    grid: Callable[[str, str], Iterable[tuple[Shape, dict[str, Any]]]] | None = None
    # For parameters that can hide a wrong kernel: the same arrays under others that would not, to check as well.
    sharper: Callable[[Case], Case] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "kernels", tuple(Kernel.of(kernel) for kernel in self.kernels))
        object.__setattr__(self, "shape", self.shape or (256,) * len(self.axes))

    def __repr__(self) -> str:
        return f"<Operator {self.name}>"

    def parameters_for(self, dtype: str) -> dict[str, Parameter]:
        return {each.name: each for each in self.parameters if not each.dtypes or dtype in each.dtypes}

    def case(self, dtype: str | None = None, layout: str | None = None, shape: Any = None, **params: Any) -> Case:
        """Build a case from Python values or typed text, or say what is wrong with them."""
        dtype = choose(f"{self.name} dtype", dtype or self.dtypes[0], self.dtypes)
        layout = choose(f"{self.name} layout", layout or self.layouts[0], self.layouts if any(self.layouts) else [""])
        sizes = whole_numbers("shape", self.shape if shape is None else shape)
        if len(sizes) != len(self.axes) or min(sizes) < 0:
            raise ValueError(f"a shape for {self.name} is {' x '.join(self.axes)}, none negative, not {shape!r}")
        known = self.parameters_for(dtype)
        for name in params:
            choose(f"{self.name} {dtype} parameter", name, known)
        settings = {}
        for name, parameter in known.items():
            given = parameter.required.get(dtype) if params.get(name) is None else params[name]
            if given is not None and (value := parameter.parse(given)) != parameter.default:
                settings[name] = choose(name, value, parameter.choices) if parameter.choices else value
        case = Case(self, dtype, layout, sizes, settings)
        self.validate(case)
        return case
