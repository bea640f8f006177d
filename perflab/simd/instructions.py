"""Read the x86 and Arm assembly that LLVM prints: its blocks, its loops, and what each instruction does."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

# Comments start with # or ## on x86, and with // or ; on Arm, where # marks a number.
COMMENT = re.compile(r"(?:^|\s)(?:#+|//|;)\s")
BLOCK_START = re.compile(r"\.?L(BB\d+_\d+):|(?:#+|//|;) %bb\.\d+:")

X86_BITS = {"x": 128, "y": 256, "z": 512}
X86_ONE_LANE = re.compile(
    r"v?(?!p|vp)\w*(s[sdh][lq]?|2u?si[lq]?)|v?(mov[dqw]|pextr\w|pinsr\w|insertps|extractps)|.*broadcast.*"
)
X86_ARITHMETIC = re.compile(r"add|sub|mul|div|sqrt|max|min|avg|pdp|psad")
X86_MULTIPLY_ADD = re.compile(r"vfn?m(add|sub)|v?pmadd|vpdp|vdp")
X86_NO_ACCESS = re.compile(r"lea|nop|prefetch")
X86_READS_LAST = re.compile(r"cmp|test|v?u?comis|bt[wlq]?$|call|jmp|push|i?div|i?mul")
X86_WRITES_LAST = re.compile(r"[vk]?mov|v?p?(maskmov|extr|scatter|compress)|vpmov|vcvtps2ph|set|pop")
ARM_VECTOR = re.compile(r"\b[qz]\d+\b|\.(16b|8h|4s|2d)\b(?!\[)")
ARM_HALF_VECTOR = re.compile(r"\.(8b|4h|2s)\b(?!\[)")
ARM_ARITHMETIC = re.compile(r"add|sub|mul|ml[as]|div|sqrt|max|min|dot|adalp")
ARM_MULTIPLY_ADD = re.compile(r"fml[as]|fn?m(add|sub)|[su]+(dot|mmla)|[su]?ml[as]")


@dataclass(frozen=True)
class Instruction:
    text: str
    vector_bits: int = 0  # where it moves or computes several lanes at once
    loads: int = 0
    stores: int = 0
    multiply_add: bool = False
    spill: bool = False  # a register saved to the stack, or fetched back, for want of registers
    vector_spill: bool = False
    on_data: bool = False  # it touches an array, or a float or vector register


@dataclass
class Block:
    label: str  # empty where nothing jumps to it
    origin: str = ""  # the block of LLVM IR that it came from
    loop: str = ""  # the label of the innermost loop around it
    instructions: list[Instruction] = field(default_factory=list)


@dataclass(frozen=True)
class Summary:
    """One turn of a loop. Loads and stores leave out spills."""

    vectorised: bool
    register_bits: int  # 0 for scalar code
    instructions: int
    loads: int
    stores: int
    multiply_adds: int
    spills: int
    vector_spills: int

    @staticmethod
    def of(code: Sequence[Instruction]) -> Summary:
        work = [each for each in code if not each.spill]
        bits = max((each.vector_bits for each in work), default=0)
        return Summary(
            vectorised=bits > 0,
            register_bits=bits,
            instructions=len(code),
            loads=sum(each.loads for each in work),
            stores=sum(each.stores for each in work),
            multiply_adds=sum(each.multiply_add for each in code),
            spills=len(code) - len(work),
            vector_spills=sum(each.vector_spill for each in code),
        )


def read_blocks(assembly: str, arm: bool) -> list[Block]:
    """Split verbose assembly, whose comments name each block's origin and loop, and mark spills."""
    blocks = [Block("")]
    for line in assembly.splitlines():
        if start := BLOCK_START.match(line):
            origin = re.search(r"\s%(\w+)", line[start.end() :])
            # Blocks that the code generator splits off carry their origin's name with a suffix, which is dropped.
            blocks.append(Block(start[1] or "", origin[1] if origin else ""))
        code, *comments = (part.strip() for part in COMMENT.split(line, maxsplit=1))
        comment = "".join(comments)
        if "Loop Header" in comment:
            blocks[-1].loop = blocks[-1].label
        elif inside := re.search(r"in Loop: Header=(BB\d+_\d+)", line):
            blocks[-1].loop = inside[1]
        if line.startswith("\t") and code[:1].isalpha() and not _has_closed_its_loop(blocks[-1]):
            blocks[-1].instructions.append(read_instruction(code, comment, arm))
    return blocks


def _has_closed_its_loop(block: Block) -> bool:
    """What follows the branch back to the top is the jump out, which is no part of a turn."""
    return bool(block.loop and block.instructions) and block.instructions[-1].text.endswith(f"L{block.loop}")


def read_instruction(code: str, comment: str, arm: bool) -> Instruction:
    mnemonic, _, operands = " ".join(code.split()).partition(" ")
    bits, loads, stores = (_read_arm if arm else _read_x86)(mnemonic, operands)
    spill = re.search(r"(\d+)-byte (?:Folded )?(Spill|Reload)", comment)
    text = f"{mnemonic:<15} {operands}".rstrip() + (f"  {'//' if arm else '#'} {spill[2].lower()}" if spill else "")
    multiply_add = (ARM_MULTIPLY_ADD if arm else X86_MULTIPLY_ADD).match(mnemonic)
    in_vector_register = bool(re.search(r"%[xyz]mm|\b[hsdqvz]\d", operands))
    wide = spill and int(spill[1]) >= 16 and in_vector_register
    on_data = in_vector_register or bool(loads + stores and not spill)
    return Instruction(text, bits, loads, stores, bool(multiply_add), bool(spill), bool(wide), on_data)


def _read_x86(mnemonic: str, operands: str) -> tuple[int, int, int]:
    """AT&T syntax: the destination comes last, and an address is in parentheses."""
    memory = "(" in operands and not X86_NO_ACCESS.match(mnemonic)
    last = memory and bool(re.search(r"\)( \{%k\d\})?$", operands)) and not X86_READS_LAST.match(mnemonic)
    loads = memory and not (last and X86_WRITES_LAST.match(mnemonic))
    bits = max((X86_BITS[size] for size in re.findall(r"%([xyz])mm", operands)), default=0)
    # Scalar code lives in xmm registers too, and uses whole-register logic and conversions on its one lane.
    packed = X86_ARITHMETIC.search(mnemonic) or bits > 128 or (memory and not re.search("and|or", mnemonic))
    return bits if packed and not X86_ONE_LANE.fullmatch(mnemonic) else 0, int(loads), int(last)


def _read_arm(mnemonic: str, operands: str) -> tuple[int, int, int]:
    """Apple's syntax puts the lanes on the mnemonic (`fmla.4s v0`), and everyone else's on the registers."""
    registers = 2 if re.match(r"(ld|st)n?p", mnemonic) else 1
    loads, stores = (registers * mnemonic.startswith(prefix) for prefix in ("ld", "st"))
    text = f"{mnemonic} {operands}"
    bits = 128 if ARM_VECTOR.search(text) else 64 if ARM_HALF_VECTOR.search(text) else 0
    packed = ARM_ARITHMETIC.search(mnemonic) or ((loads or stores) and not mnemonic.startswith("ld1r"))
    return bits if packed else 0, loads, stores
