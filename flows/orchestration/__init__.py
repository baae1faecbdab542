"""Prefect and Dask: where and when work is done."""
