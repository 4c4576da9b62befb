# A network as a sequence of stages, and the passes through them.
