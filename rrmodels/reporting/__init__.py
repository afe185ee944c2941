"""Renderers of tables and summaries: text, LaTeX, HTML and CSV."""
