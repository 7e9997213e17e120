"""Run each as `python -m benchmarks.NAME`, with nothing else running. docs/benchmarks.md has the figures."""
