"""The compiled kernels. `fastmlp._engine` picks the build that suits the processor."""
