"""Every call that depends on the operating system. Nothing here knows about jobs or sites."""
