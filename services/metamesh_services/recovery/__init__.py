"""Answers detections with actions, and checks that they helped."""
