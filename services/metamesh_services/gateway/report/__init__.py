"""The report: put together from the workers' rollups, and written as JSON, Markdown or HTML."""
