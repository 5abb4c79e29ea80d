"""Is it worse? A change opens a question, and graded outputs from before and after it answer it."""
