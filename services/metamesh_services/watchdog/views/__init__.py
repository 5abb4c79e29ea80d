"""What people and programs are shown of the watchdog's state."""
