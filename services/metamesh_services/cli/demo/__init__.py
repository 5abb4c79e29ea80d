"""`metamesh demo`: a mesh, a simulated fleet, and what happens to it."""
