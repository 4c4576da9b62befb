"""Model files and exchange with other libraries. Each module loads on first use."""
