"""The child processes that import users' code: the worker and the survey."""
