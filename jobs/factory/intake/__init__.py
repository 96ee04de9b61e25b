"""A real plant's records in: files, the inbox and single records."""
