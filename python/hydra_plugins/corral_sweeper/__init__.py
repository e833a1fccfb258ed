"""Hydra finds this package by its place. Every Hydra app imports it, so it imports little."""
