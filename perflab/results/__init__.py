"""What a run found: its table, its verdict, its file, and how it compares with another run."""

from perflab.results.collection import Results, load
from perflab.results.comparison import Comparison, compare

__all__ = ["Comparison", "Results", "compare", "load"]
