"""One colour and one point shape for each kernel, in every chart, mark and control."""

from collections.abc import Iterable

# After the colour-blind-safe palettes of Okabe and Ito and of Paul Tol. Shapes repeat what the colours say.
_KNOWN = {
    "tuned": ("#2b83cf", "circle"),
    "auto": ("#009e73", "square"),
    "scalar": ("#999999", "triangle-down"),
    "numpy": ("#e69f00", "diamond"),
    "torch": ("#d55e00", "triangle-up"),
    "onnxruntime": ("#cc79a7", "triangle-right"),
    "litert": ("#999933", "triangle-left"),
}
_SPARE_COLOURS = ("#aa4499", "#56b4e9", "#cc6677", "#44aa99", "#a6761d", "#7a68d8", "#c9b93c", "#117733", "#ee8866")
_SPARE_SHAPES = ("cross", "circle", "square", "diamond", "triangle-up")
_spare_of: dict[str, int] = {}  # a kernel keeps its look for as long as the process lives


def looks(kernels: Iterable[str]) -> dict[str, tuple[str, str]]:
    """The colour and point shape of each kernel."""
    found: dict[str, tuple[str, str]] = {}
    taken: set[int] = set()
    for kernel in dict.fromkeys(kernels):
        if kernel in _KNOWN:
            found[kernel] = _KNOWN[kernel]
            continue
        index = _spare_of.setdefault(kernel, len(_spare_of))
        while index % len(_SPARE_COLOURS) in taken and len(taken) < len(_SPARE_COLOURS):
            index += 1
        taken.add(index % len(_SPARE_COLOURS))
        found[kernel] = _SPARE_COLOURS[index % len(_SPARE_COLOURS)], _SPARE_SHAPES[index % len(_SPARE_SHAPES)]
    return found
