"""Linux, macOS and their like."""
