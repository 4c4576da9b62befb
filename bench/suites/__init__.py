"""One module per suite, with ``ROUNDS``, ``run(harness, options)`` and maybe ``add_arguments``."""
