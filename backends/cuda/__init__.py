"""The schedule as Triton kernels, launched through CuPy."""
