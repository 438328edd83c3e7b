"""The `mlpcore` command: benchmarks, the device list and the demo."""
