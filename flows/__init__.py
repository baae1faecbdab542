"""The pipeline around leaspy_lib: configuration, Prefect flows, MLflow tracking and the command line.

This folder is installed as `leaspy_flows`, so its modules import one another relatively.
"""
