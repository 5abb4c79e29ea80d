"""HTTP and OTLP in; the API and the console out."""
