"""A network in memory: its engine, its parameters and what its optimizer remembers."""
