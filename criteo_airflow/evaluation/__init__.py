"""Evaluates any model on any labelled rows, and compares two models."""
