"""Where the wrong elements of an output lie: its last axis across, and the others down."""

from html import escape
from math import ceil

import numpy as np

ROWS, COLUMNS = 16, 64
COLOURS = {True: "#d55e00", False: "rgba(128,128,128,.3)"}


class Picture:
    def __init__(self, wrong: np.ndarray, case: str) -> None:
        grid = wrong.reshape(-1, wrong.shape[-1] if wrong.ndim else 1)
        down, across = ceil(grid.shape[0] / ROWS), ceil(grid.shape[1] / COLUMNS)
        for axis, stride in enumerate((down, across)):
            grid = np.logical_or.reduceat(grid, np.arange(0, grid.shape[axis], stride), axis)
        self.cells: list[list[bool]] = grid.tolist()
        shape = " x ".join(map(str, wrong.shape))
        self.caption = f"{np.count_nonzero(wrong):,} of {shape} wrong in {case}"
        self.caption += ", last axis across" * (wrong.ndim > 1)
        self.caption += f", {down} x {across} elements a cell" * (down * across > 1)

    def text(self) -> list[str]:
        return [f"{self.caption} (X):", *("  " + "".join(".X"[cell] for cell in row) for row in self.cells)]

    def html(self) -> str:
        cell = '<span style="display:inline-block;width:10px;height:10px;margin-right:1px;background-color:{}"></span>'
        rows = ("".join(cell.format(COLOURS[wrong]) for wrong in row) for row in self.cells)
        drawn = "".join(f'<div style="line-height:0;margin-bottom:1px;white-space:nowrap">{row}</div>' for row in rows)
        return f'<div style="margin:.4em 0">{drawn}</div><div style="opacity:.75">{escape(self.caption)}</div>'
