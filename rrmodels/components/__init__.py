"""The optional features of a model, one package each."""
