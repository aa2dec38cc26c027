"""Many episodes into one folder: in this process, on local workers, or on a Dask cluster."""
