"""Why a loop is not as wide as it could be, read from its optimised LLVM IR."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from numba import types

VALUE = r'%(?:"[^"]+"|[\w.$-]+)'


def obstacles(module: str, names: Collection[str], arguments: Sequence[Any], vectorised: bool) -> Iterator[str]:
    """`names` are those of the loop's blocks, and `arguments` the Numba types that the function takes."""
    blocks = {match[1]: match for match in re.finditer(r"(?m)^(block\w+):.*\n(?:  .*\n)+", module)}
    hot = [blocks[name] for name in blocks if name in names]
    loop = "".join(block[0] for block in hot)
    arrays = [each for each in arguments if isinstance(each, types.Array)]
    if not vectorised:
        yield from why_scalar(module, hot[0].start(), loop, names, arrays)
    if re.search(r"fpext .*float>? .* to .*double", loop):
        yield (
            "float32 is promoted to float64, which halves the lanes. A literal such as 0.0, or an integer, "
            "makes the result float64: write np.float32(0)."
        )
    if re.search(r"llvm\.masked\.(gather|scatter)", loop):
        yield (
            "It gathers or scatters lane by lane, because it cannot tell that neighbouring turns touch neighbouring "
            "elements. Run the inner loop along the last axis, with an index that counts up from 0."
        )
    if has_unfused_multiply_add(loop):
        yield "It multiplies and adds separately. fastmath={'contract'} lets the two fuse, where the CPU can."


def why_scalar(module: str, start: int, loop: str, names: Collection[str], arrays: Sequence[Any]) -> list[str]:
    function = module[module.rfind("\ndefine ", 0, start) :].partition("\n}")[0]
    group = re.search(r"#\d+", function.split("\n")[1])
    if group and re.search(rf"attributes {group[0]} = .*noimplicitfloat", module):
        return ["The vectoriser is switched off for this kernel."]
    reasons = list(scalar_causes(loop, names, arrays))
    if not reasons and "_vector:" in function:
        return ["The function has a vector loop, but on this case it spends more in a scalar one."]
    return reasons


def has_unfused_multiply_add(loop: str) -> bool:
    products = re.findall(rf"({VALUE}) = fmul (?!.*(?:fast|contract))", loop)
    return any(product in re.findall(VALUE, line) for line in re.findall(r"= fadd .*", loop) for product in products)


def has_variable_stride(loop: str) -> bool:
    """Whether an address or an index advances by an amount that is fixed outside the loop, and is not a constant."""
    defined = set(re.findall(rf"({VALUE}) = ", loop))
    carried = set(re.findall(VALUE, "".join(re.findall(r"= phi .*", loop))))
    steps = re.findall(rf"(?m)({VALUE}) = (?:getelementptr|add) .* ({VALUE})$", loop)
    return any(value in carried and step not in defined for value, step in steps)


def scalar_causes(loop: str, names: Collection[str], arrays: Sequence[Any]) -> Iterator[str]:
    carried = set(re.findall(rf"({VALUE}) = phi (?:\w+ )*(?:float|double) ", loop))

    def reduces(operation: str) -> bool:
        return any(carried & set(re.findall(VALUE, line)) for line in re.findall(f"= {operation}.*", loop))

    if reduces(r"(?:fadd|fsub|fmul) (?!fast|reassoc)"):
        yield (
            "A float reduction without reassociation: LLVM may not reorder the sum, so each addition waits for the "
            "one before. Allow it with fastmath={'reassoc'}, or keep a vector of partial sums with perflab.simd."
        )
    if reduces(r"fcmp (?!fast|reassoc nnan|nnan)"):
        yield "A running float maximum or minimum must meet NaN in order. perflab.simd.maximum does so lane by lane."
    strided = has_variable_stride(loop)
    if strided and any(array.layout == "A" for array in arrays):
        yield "An array is not contiguous (Numba's layout A), so its stride is unknown. Pass a contiguous one."
    elif strided:
        yield "Neighbouring turns are a stride apart, not contiguous. Run the inner loop along the contiguous axis."
    called = set(re.findall(r"call .*@(?:llvm\.(?=(?:exp|log|sin|cos|tan|pow))|(?!llvm\.))\"?(\w+)", loop))
    if called:
        shown = sorted({"another Numba function" if name.startswith("_ZN") else name for name in called})
        yield f"It calls {', '.join(shown)} in every turn, and there is no vector version to call."
    exits = [line for line in re.findall(r"  br i1 .*", loop) if set(re.findall(r"%(block\w+)", line)) - set(names)]
    if len(exits) > 1:
        yield (
            "The loop has more than one way out: a break, a bounds check, or the check for division by zero, "
            "which error_model='numpy' removes."
        )
