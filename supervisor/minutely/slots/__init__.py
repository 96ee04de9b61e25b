"""The lock, record, log and journal of each process that a site runs."""
