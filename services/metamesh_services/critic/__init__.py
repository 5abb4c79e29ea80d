"""Takes a sceptical second look at outputs."""
