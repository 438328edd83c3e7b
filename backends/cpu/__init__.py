"""Schedules as native code: generated LLVM, threads and the code cache."""
