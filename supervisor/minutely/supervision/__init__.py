"""The pass that looks after workers and services, and the loop that repeats it."""
