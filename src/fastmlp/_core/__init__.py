"""The compiled kernels. `fastmlp._core.builds` picks the build that suits the processor."""
