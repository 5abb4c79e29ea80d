"""What an incident touched, read from the event stream on demand, so that it costs nothing per output."""
