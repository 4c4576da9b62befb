"""Every check on what the caller passes: arrays, labels, settings and optional libraries."""
