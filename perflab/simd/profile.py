"""Find the hot loop of a Numba function by counting: a copy of its optimised LLVM IR runs with a counter in each block.

The code alone cannot tell a micro-kernel from its packing, or a vector loop from the fallback that really runs.
"""

from __future__ import annotations

import ctypes
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from numba.core import config

from perflab.simd.instructions import Block, Summary, read_blocks
from perflab.simd.obstacles import obstacles

COLD = 0.1  # a block that runs in fewer of the loop's turns than this is left out
BOOKKEEPING = 0.1  # the weight of an instruction that only counts or branches


@dataclass(frozen=True)
class HotLoop:
    text: str
    summary: Summary
    share: float  # of all the instructions that the call ran
    turns: int
    reasons: tuple[str, ...]  # what held the compiler back


class Loop(list[tuple[Block, int]]):
    """A loop's own blocks, without those of loops inside it, and how often each ran."""

    @property
    def turns(self) -> int:
        return max(times for _, times in self)

    @property
    def instructions_run(self) -> int:
        return sum(times * len(block.instructions) for block, times in self)

    @property
    def heat(self) -> float:
        """Work on the data counts most: around a short loop, the bookkeeping of the next one out can outnumber it."""
        work = (times * (1 if each.on_data else BOOKKEEPING) for block, times in self for each in block.instructions)
        return sum(work) if self[0][0].loop else 0

    def busy_blocks(self) -> list[Block]:
        return [block for block, times in self if times >= COLD * self.turns]


def hot_loop(dispatcher: Any, args: Sequence[Any]) -> HotLoop | None:
    """Run `dispatcher(*args)` once, and describe the loop that did the most work."""
    compiled = overload_for(dispatcher, args)
    # Unlike `inspect_llvm`, this is also there for a function that came from a disk cache.
    module = compiled.library._get_module_for_linking().clone()
    names = name_blocks(module)
    source = str(module)
    runs = dict(zip(names, count_blocks(compiled, source, len(names), args), strict=True))
    machine = target_machine(compiled)
    machine.set_asm_verbosity(True)
    blocks = read_blocks(machine.emit_assembly(module), arm=not machine.triple.startswith("x86"))
    loops = loops_of(blocks, runs)
    loop = max(loops, key=lambda each: each.heat)
    if not loop.heat:
        return None
    busy = loop.busy_blocks()
    summary = Summary.of([instruction for block in busy for instruction in block.instructions])
    reasons = list(obstacles(source, {block.origin for block in busy}, compiled.signature.args, summary.vectorised))
    if any(other[0][0].loop and other.instructions_run > loop.instructions_run for other in loops):
        reasons.append("It ends after very few turns, so the loops around it run more instructions than it does.")
    share = loop.instructions_run / sum(each.instructions_run for each in loops)
    return HotLoop(listing(busy), summary, share, loop.turns, tuple(reasons))


def overload_for(dispatcher: Any, args: Sequence[Any]) -> Any:
    kinds = tuple(map(numba.typeof, args))
    if dispatcher._can_compile:
        dispatcher.compile(kinds)
    found = dispatcher.typingctx.resolve_overload(dispatcher.py_func, dispatcher.nopython_signatures, kinds, {})
    if found is None:
        raise TypeError(f"{dispatcher.__name__} is not compiled for arguments of the types {kinds}")
    return dispatcher.overloads[found.args]


def target_machine(compiled: Any) -> Any:
    options = {"opt": config.OPT}
    compiled.library.codegen._customize_tm_options(options)
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(**options)


def name_blocks(module: Any) -> list[str]:
    """Number every block, keeping what its name says about the vectoriser's work."""
    numbers, names = count(), []
    for function in module.functions:
        for block in function.blocks:
            block.name = f"block{next(numbers)}_" + "vector" * block.name.startswith("vector.body")
            names.append(block.name)
    return names


def count_blocks(compiled: Any, source: str, blocks: int, args: Sequence[Any]) -> list[int]:
    counters = np.zeros(blocks, np.int64)
    lines, number = [], 0
    # Making machine code merged stack slots in this IR too, but raised their alignment only in the machine code.
    source = re.sub(r"(?m)(= alloca .*, align )\d+$", r"\g<1>64", source)
    for line in source.splitlines():
        if label := re.match(r"block(\d+)_\w*:", line):
            number = int(label[1])
        elif line.startswith(("  br ", "  switch ", "  ret ")):
            # Threads may lose a few counts, which matters less than an atomic addition's cost.
            counter = f"ptr inttoptr (i64 {counters.ctypes.data + 8 * number} to ptr)"
            lines += [
                f"  %runs{number} = load volatile i64, {counter}",
                f"  %more{number} = add i64 %runs{number}, 1",
                f"  store volatile i64 %more{number}, {counter}",
            ]
        lines.append(line)
    with llvm.create_mcjit_compiler(llvm.parse_assembly("\n".join(lines)), target_machine(compiled)) as engine:
        engine.finalize_object()
        environment = engine.get_global_value_address(compiled.fndesc.env_name)
        ctypes.c_void_p.from_address(environment).value = id(compiled.environment)
        wrapper = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
        wrapper(engine.get_function_address(compiled.fndesc.llvm_cpython_wrapper_name))(None, tuple(args), None)
    return counters.tolist()


def loops_of(blocks: Sequence[Block], runs: Mapping[str, int]) -> list[Loop]:
    loops: dict[str, Loop] = defaultdict(Loop)
    for block in blocks:
        loops[block.loop].append((block, runs.get(block.origin, 0)))
    return list(loops.values())


def listing(blocks: Sequence[Block]) -> str:
    lines = []
    for block in blocks:
        lines += [f".L{block.label}:"] * bool(block.label) + [f"    {each.text}" for each in block.instructions]
    # Numba's mangled names run to hundreds of characters.
    return re.sub(r"(_ZN\w{40})\w+", r"\1...", "\n".join(lines))
