"""The one training driver, with its monitor and its solvers."""
