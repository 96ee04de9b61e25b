"""What users hold: a Site, a Transaction and the running job."""
