"""Check and time kernels. Nothing here names a particular operator."""
