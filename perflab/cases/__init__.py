"""Where cases come from: sweeps, and workloads in TOML, CSV, DataFrames and ONNX models."""

from perflab.cases.collection import Workload
from perflab.cases.sources import builtin_workloads, workload
from perflab.cases.sweeps import sweep

__all__ = ["Workload", "builtin_workloads", "sweep", "workload"]
