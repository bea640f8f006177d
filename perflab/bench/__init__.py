"""Time kernels, and measure the machine. Nothing here names a particular operator."""
