"""The one catalogue of dangerous commands, for the assessor, the critic and steps."""
