"""MLflow: its store, runs and registry."""
