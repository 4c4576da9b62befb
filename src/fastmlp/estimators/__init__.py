"""scikit-learn estimators on the engine. Each module loads on first use."""
