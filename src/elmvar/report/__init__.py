"""Judging a model on known answers: the scores, a verdict in plain words, and the web page."""
