"""Enqueueing jobs, picking those that run next, and every later change of their state."""
