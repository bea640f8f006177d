"""Matrix products: `gemm` and `bnnm`, on one micro-kernel."""
