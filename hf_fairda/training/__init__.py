"""The trainer and what it runs on."""
