"""What one run computes and leaves in its folder. Nothing here needs Prefect or MLflow."""
