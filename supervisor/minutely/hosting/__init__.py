"""Running a site on a host: its crontab line, the doctor, periodic chores, and backups."""
