"""MLflow: a run for each model, and a registered model for each line."""
