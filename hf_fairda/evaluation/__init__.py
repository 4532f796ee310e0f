"""The typed `Results`, scores, and the estimates made without labels."""
