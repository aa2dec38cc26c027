"""The part of fitting that runs programs. Only a worker process imports it."""
