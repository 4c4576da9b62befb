"""Benchmarks of fastmlp against its peers. Run ``python -m bench --help`` from the root."""
