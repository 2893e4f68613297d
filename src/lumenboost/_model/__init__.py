"""Fitted models: their structure, their files, and the ways to read them."""
