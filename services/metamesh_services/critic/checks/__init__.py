"""The checks that need no model. None of them executes what it reads."""
