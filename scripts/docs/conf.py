"""Sphinx's settings."""

from typing import Any

project = "opmux"
extensions = ["myst_parser"]

# Headings get the anchors that GitHub gives them.
myst_heading_anchors = 6
myst_enable_extensions = ["strikethrough"]
smartquotes = False
highlight_language = "text"
# An example may be a fragment, which a lexer rejects. It is still shown.
suppress_warnings = ["misc.highlighting_failure"]

maximum_signature_line_length = 90
python_use_unqualified_type_names = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = "opmux"
html_static_path = ["static"]
html_css_files = ["opmux.css"]
html_copy_source = False
html_show_copyright = False
html_use_index = False
html_domain_indices = False


def without_parameters(domain: Any) -> type:
    """Sphinx would give a search result for each parameter of a C or C++ function."""

    def get_objects(self: Any) -> list[Any]:
        return [found for found in domain.get_objects(self) if not found[2].endswith("Param")]

    return type(domain.__name__, (domain,), {"get_objects": get_objects})


def setup(app: Any) -> None:
    for name in "c", "cpp":
        app.add_domain(without_parameters(app.registry.domains[name]), override=True)
