"""What the watchdog says: a detection with its wording and examples, and how its subject fares after."""
