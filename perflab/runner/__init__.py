"""The verbs that execute kernels: `run`, `check` and `race`."""
