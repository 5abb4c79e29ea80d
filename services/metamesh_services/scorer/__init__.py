"""Turns outputs into confidences, and calibrates them against outcomes."""
