"""What commands do to a site's processes: tick, wait, run inline, stop, start and pause."""
