"""Workloads in TOML. The format is described in docs/workloads.md."""

from __future__ import annotations

import re
import tomllib
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from random import Random
from typing import Any

from perflab.cases.collection import Workload, pass_of
from perflab.cases.draws import draw, number_of
from perflab.cases.limits import MAX_CASES, MAX_NESTING, MAX_TOML_BYTES, located, read_text, refuse_above
from perflab.cases.sweeps import expand, size_of
from perflab.model import Case, choose, whole_numbers
from perflab.storage import shipped

FORMAT = 1
KEYS: dict[str, tuple[Any, str]] = {
    "format": (int, "a whole number"),
    "description": (str, "text"),
    "kernels": (list, "a list of names"),
    "cases": (list, "tables, each headed [[cases]]"),
    "draws": (list, "tables, each headed [[draws]]"),
    "layers": (list | str, "a list of layers, or the name of a built-in network"),
    "pad": (str, 'a shape such as "8x4x4"'),
}
DOTTED_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+)++""")


def builtin_workloads() -> dict[str, Path]:
    """The workloads that ship with perflab, by name."""
    return dict(sorted((path.stem, path) for path in shipped("workloads").glob("*.toml")))


def read_toml(path: Path, seed: int) -> Workload:
    document = parse(path)
    workload = Workload(path.stem, document.get("description", ""), kernels=document.get("kernels", []))
    if not all(isinstance(name, str) and ":" not in name for name in workload.kernels):
        raise ValueError("`kernels` may only name an operator's own kernels: a workload file never runs code")
    if "layers" in document:
        if "draws" in document:
            raise ValueError("a network has `layers`, and cannot also have [[draws]]")
        workload.network = True
        workload.cases = network_cases(tables(document, "cases") or [{}], layers_of(document))
    else:
        workload.cases = separate_cases(tables(document, "cases"), tables(document, "draws"), Random(seed))
    operators = dict.fromkeys(case.operator for case in workload.cases)
    for name in workload.kernels if operators else ():
        choose("kernel", name, dict.fromkeys(kernel.name for operator in operators for kernel in operator.kernels))
    if "pad" in document:
        workload.useful_ops = {index: case.cost.ops for index, case in enumerate(workload.cases)}
        workload.cases = [padded(case, whole_numbers("pad", document["pad"])) for case in workload.cases]
    return workload


def parse(path: Path) -> dict[str, Any]:
    text = read_text(path, MAX_TOML_BYTES)
    # tomllib recurses on brackets, and takes quadratic time over a dotted key.
    brackets = accumulate(1 if mark in "[{" else -1 for mark in re.findall(r"[\[\]{}]", text))
    dots = (key.count(".") for key in DOTTED_KEY.findall(text))
    refuse_above(MAX_NESTING, max([0, *brackets, *dots]), "levels of nesting")
    try:
        document = tomllib.loads(text)
    except RecursionError:
        raise ValueError(f"the nesting is over the limit of {MAX_NESTING} levels") from None
    if isinstance(document.get("format"), int) and document["format"] != FORMAT:
        raise ValueError(f"format {document['format']!r} is not one that this perflab reads ({FORMAT}); upgrade it")
    for key, value in document.items():
        kind, described = KEYS[choose("key", key, KEYS)]
        if not isinstance(value, kind):
            raise ValueError(f"`{key}` must be {described}")
    return document


def tables(document: dict[str, Any], key: str) -> list[dict[str, Any]]:
    found = document.get(key, [])
    if not all(isinstance(table, dict) for table in found):
        raise ValueError(f"`{key}` must hold tables of settings, each headed [[{key}]] or written in braces")
    return found


def layers_of(document: dict[str, Any]) -> list[dict[str, Any]]:
    if isinstance(name := document["layers"], str):
        builtin = builtin_workloads()
        lender = parse(builtin[choose("built-in workload", name, builtin)])
        if "layers" not in lender:
            raise ValueError(f"{name} is not a network, so it has no layers to lend")
        return layers_of(lender)
    return tables(document, "layers")


def separate_cases(blocks: list[dict[str, Any]], draws: list[dict[str, Any]], random: Random) -> list[Case]:
    refuse_above(MAX_CASES, sum(map(size_of, blocks)) + sum(map(number_of, draws)), "cases")
    cases = []
    for number, block in enumerate(blocks, 1):
        with located(f"[[cases]] {number}"):
            cases += expand(block)
    for number, block in enumerate(draws, 1):
        with located(f"[[draws]] {number}"):
            cases += draw(block, random)
    return cases


def network_cases(blocks: list[dict[str, Any]], layers: list[dict[str, Any]]) -> list[Case]:
    """Each block runs all the layers, with the block's settings wherever a layer has none of its own."""
    refuse_above(MAX_CASES, sum(map(size_of, blocks)) * sum(map(size_of, layers)), "cases")
    passes: dict[tuple[object, ...], dict[int, Case]] = {}
    for block in blocks:
        for number, layer in enumerate(layers, 1):
            with located(f"layer {number} {layer.get('name', '')}".strip()):
                for case in expand({"name": f"layer {number}", **block, **layer}):
                    if passes.setdefault(pass_of(case), {}).setdefault(number, case) is not case:
                        raise ValueError("it would run twice in one pass; sweep only dtype, operator or conditions")
    return [case for members in passes.values() for case in members.values()]


def padded(case: Case, multiples: tuple[int, ...]) -> Case:
    if len(multiples) != len(case.shape) or min(multiples) < 1:
        raise ValueError(f"`pad` must give a positive multiple for each of {', '.join(case.operator.axes)}")
    shape = tuple(-(-size // multiple) * multiple for size, multiple in zip(case.shape, multiples, strict=True))
    case.operator.validate(larger := replace(case, shape=shape))
    return larger
