"""The workers and the command line. Programs use these over NATS and HTTP, not by import."""
