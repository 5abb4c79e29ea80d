"""What runs inside an agent: the client, enriched runs and the loops built on them."""
