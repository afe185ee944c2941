from importlib.metadata import version as installed

from sphinx.util.docutils import SphinxDirective

from rrmodels.compatibility import EXCLUSIONS, LABELS

project = "rrmodels"
release = version = installed("rrmodels")

extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.mathjax",
    "matplotlib.sphinxext.plot_directive",
    "numpydoc",
]
exclude_patterns = ["_build"]
default_role = "literal"
# The generated table of exclusions quotes Python strings in plain text.
smartquotes = False
autodoc_typehints = "none"
autodoc_member_order = "groupwise"
numpydoc_show_class_members = False
plot_include_source = True
plot_html_show_source_link = False
plot_html_show_formats = False
plot_formats = [("png", 110)]
html_theme_options = {"page_width": "1100px", "description": "Randomized response in Python"}


class ExclusionTable(SphinxDirective):
    """The table of unsupported combinations."""

    def run(self):
        rows = [("A model with", "Does not support", "Reason")]
        for feature, excluded, reason in EXCLUSIONS:
            labels = (LABELS[name] for name in excluded.split())
            text = "; ".join(label[0].lower() + label[1:] for label in labels)
            rows.append((LABELS[feature], text, reason))
        body = "".join("   * - {}\n     - {}\n     - {}\n".format(*row) for row in rows)
        return self.parse_text_to_nodes(f".. list-table::\n   :header-rows: 1\n\n{body}")


def setup(app):
    app.add_directive("exclusion-table", ExclusionTable)
