# For stestr: a worker for each lab. See tests/support/sharing.py.
- worker: [.*]
- worker: [.*]
