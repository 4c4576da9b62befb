"""Simulators, and the models that race to fit them."""
