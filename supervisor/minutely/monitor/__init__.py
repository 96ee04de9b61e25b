"""Finding problems and showing them: health, alerts, the status, its page and the heartbeat."""
