"""The processor, the threads and the BLAS library."""
