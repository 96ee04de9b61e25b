"""Windows. Each module asserts the platform, which is how mypy knows to skip it on any other."""
