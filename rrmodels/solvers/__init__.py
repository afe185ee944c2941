"""Maximizers and samplers. They see only arrays, with a leading axis of replicates."""
