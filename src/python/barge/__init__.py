"""Barge moves tables between GPUs."""
