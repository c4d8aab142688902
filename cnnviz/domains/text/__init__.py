"""Sentences, as word vectors."""
