"""The site that `make docs` builds with Sphinx, for which any warning is a failure.

The repository's root is the site's, so a relative link leads to the same place as on a git host.

    guides       README.md, CONTRIBUTING.md and docs/*.md, in the order of the README's table
    listings     a page for each Python file that a guide links to
    reference    a page for each public module, written to docs/api/ and filled from docstrings
"""

import inspect
import pkgutil
import re
import shutil
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.application import Sphinx
from sphinx.ext.napoleon import Config, NumpyDocstring
from sphinx.util.logging import getLogger

import lumenboost

ROOT = Path(__file__).resolve().parent.parent
GUIDES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md")]
LISTINGS = {
    (guide.parent / target).resolve()
    for guide in GUIDES
    for target in re.findall(r"\]\(([^:)]+\.py)[#)]", guide.read_text("utf-8"))
}
MODULES = [lumenboost] + [
    import_module(f"lumenboost.{module.name}")
    for module in pkgutil.iter_modules(lumenboost.__path__)
    if not module.name.startswith("_")
]

project = html_title = "lumenboost"
release = lumenboost.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]

root_doc = "README"
source_suffix = {".md": "markdown", ".py": "markdown", ".rst": "restructuredtext"}
include_patterns = ["docs/api/*", *(p.relative_to(ROOT).as_posix() for p in [*GUIDES, *LISTINGS])]
exclude_patterns = [".*", "build", "shared"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 6

default_role = "literal"  # docstrings put code between single backticks
smartquotes_action = "D"  # only dashes: a quoted string must stay fit to paste
autodoc_default_options = {
    "members": True,
    "undoc-members": True,
    "special-members": "__call__, __getitem__",
}
autodoc_typehints = "none"
autosummary_generate = False
suppress_warnings = ["ref.ref", "ref.term"]  # scikit-learn's methods cite its own manual
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_math_renderer = "mathml"
html_copy_source = html_show_copyright = False


def setup(app: Sphinx) -> None:
    write_reference(ROOT / "docs/api")
    app.connect("source-read", adapt_page)
    app.connect("autodoc-skip-member", skip_metadata_routing)
    app.connect("autodoc-process-docstring", read_docstring)
    app.add_html_math_renderer("mathml", (write_mathml, None), (write_mathml, None))


def adapt_page(app: Sphinx, name: str, source: list[str]) -> None:
    """Add what only the site needs, and would be clutter on a git host."""
    text = source[0]
    if app.env.doc2path(name).suffix == ".py":
        source[0] = f"---\norphan: true\nnosearch: true\n---\n# `{name}.py`\n~~~python\n{text}~~~\n"
    elif name == root_doc:
        menu = re.findall(r"^\| \[(.*)\]\((.*)\.md\) \|", text, re.MULTILINE)
        source[0] += toctree([":hidden:", *(f"{title} <{page}>" for title, page in menu)])
    elif name == "docs/api":
        source[0] += toctree([":titlesonly:", *(f"api/{module.__name__}" for module in MODULES)])


def toctree(lines: list[str]) -> str:
    return "\n".join(["", "```{toctree}", *lines, "```", ""])


def write_mathml(writer: Any, node: nodes.Element) -> None:
    """Browsers draw MathML themselves, so the site fetches no script."""
    display = "block" if isinstance(node, nodes.math_block) else "inline"
    writer.body.append(f"<p>{convert(node.astext(), display=display)}</p>")
    raise nodes.SkipNode


def write_reference(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for module in MODULES:
        (folder / f"{module.__name__}.rst").write_text(module_page(module), "utf-8")


def module_page(module: ModuleType) -> str:
    """List a module's functions and classes, and describe the names that have no other home."""
    title, summary, entries = module.__name__, [], []
    for name in getattr(module, "__all__", ()):
        value = getattr(module, name)
        home = next(other for other in [*MODULES[1:], module] if offers(other, name, value))
        if inspect.ismodule(value):
            continue
        if not callable(value) or not value.__module__.startswith("lumenboost"):
            entries.append(f".. data:: {name}\n   :value: {value!r}")
            continue
        summary.append("   ~" + f"{home.__name__}.{name}".removeprefix(f"{title}."))
        if home is module and inspect.isclass(value):
            entries.append(
                f".. autoclass:: {name}\n   :inherited-members: BaseException, tuple, int"
            )
        elif home is module:
            entries.append(f".. autofunction:: {name}")
    parts = [f"{title}\n{'=' * len(title)}", f".. automodule:: {title}\n   :no-members:"]
    if summary:
        parts += [".. autosummary::\n   :signatures: none", "\n".join(summary)]
    return "\n\n".join([*parts, *entries, ""])


def offers(module: ModuleType, name: str, value: Any) -> bool:
    return name in getattr(module, "__all__", ()) and getattr(module, name) is value


def skip_metadata_routing(app: Sphinx, kind: str, name: str, *_: Any) -> bool | None:
    """Leave out the long, generated methods that scikit-learn gives every estimator."""
    return True if re.fullmatch(r"set_\w+_request|get_metadata_routing", name) else None


def read_docstring(
    app: Sphinx, kind: str, name: str, value: Any, options: Any, lines: list[str]
) -> None:
    if kind != "attribute" and not any(lines):
        getLogger(__name__).warning("the public %s %s has no docstring", kind, name)
    # Napoleon's own hook would take a property's text before a colon for its type.
    lines[:] = NumpyDocstring(lines, Config(napoleon_use_ivar=True)).lines()
