# What one call to the engine does, shared out among threads.
