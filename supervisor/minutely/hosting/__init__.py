"""Running a site on a host: its crontab line, importing a crontab, the doctor and backups."""
