"""Every section of tick.toml, and .env."""
