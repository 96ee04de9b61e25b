"""Backing up a live site to one zip file, and restoring it anywhere."""
