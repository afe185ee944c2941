"""Migrations between saved formats. They work on the plain tree, and import no model class."""

import datetime
from collections.abc import Callable
from typing import Any

import numpy as np

type Parts = dict[str, Any]

# The model classes of format 1 whose make_design is a function of the catalogue.
_DESIGN_FUNCTIONS = {
    "WarnerRR": "warner",
    "ForcedResponseRR": "forced_response",
    "UnrelatedQuestionRR": "unrelated_question",
    "CrosswiseRR": "crosswise",
    "TriangularRR": "triangular",
}
# The snapshot's names, where they are not the method's name without its underscore.
_SNAPSHOT_NAMES = {"_link": "link_test", "_ratio_independence": "independence_test"}


def _make_node(tag: str, **parts: Any) -> Parts:
    return {"tag": tag, "parts": parts}


def _make_dict(items: dict[Any, Any]) -> Parts:
    return _make_node("dict", items=list(items.items()))


def _read_dict(node: Parts) -> dict[Any, Any]:
    return dict(node["parts"]["items"])


def _make_scope(constants: Parts | None = None) -> Parts:
    return _make_node("scope", constants=constants or _make_dict({}), removed_names=[])


def _migrate_covariates(parts: Parts) -> None:
    # In format 1 an expression saw every labelled column as a Categorical.
    declared = {
        name: _make_node("categorical", **column["parts"] | {"codes": np.empty(0, np.int8)})
        for name, column in _read_dict(parts["columns"]).items()
        if isinstance(column, dict)
    }
    parts["scope"] = _make_scope(parts.pop("constants"))
    parts |= {"declared": _make_dict(declared), "aliased_names": [], "null_space": None}


def _migrate_respondents(parts: Parts) -> None:
    labels = "positions" if parts.pop("is_numbered") else "unknown"
    parts["row_index"] = _make_node(
        "row index", input_row_count=len(parts["counts"]), positions=None, labels=labels
    )


def _get_parts(node: Parts, *names: str) -> Parts:
    for name in names:
        node = node["parts"][name]
    return node["parts"]


def _migrate_noncompliance(parts: Parts) -> Parts:
    share = _make_node(
        "share",
        **{name: parts[name] for name in ("name", "meaning", "covariates", "anchor")},
        anchor_probabilities=parts["anchor_chances"],
        anchor_note="",
        among_carriers=parts["meaning"] == "the share of carriers who say no",
        is_rule=True,
        start=0.2,
    )
    return {"shares": [share], "others": parts["other"][None], "base": None}


def _migrate_model(tag: str, parts: Parts) -> Parts:
    settings, components = _read_dict(parts["settings"]), list(parts.get("parts", ()))
    is_combination = tag == "combination model"
    source = _make_node(
        "answer source",
        name=parts["endog_name"],
        columns=[
            name or "block" if is_combination else name for name in settings.get("answers", [None])
        ],
        scope=_make_scope(),
        coding=settings.get("coding"),
        arm=settings.get("arm"),
        design_settings=settings.get("design"),
        design_function=_DESIGN_FUNCTIONS.get(parts["title"]),
        is_arm_by_answer=is_combination,
        has_known_coding="coding" in settings,
    )
    for node in components:
        if node["tag"] == "noncompliance":
            # remove_data() kept only the first design's matrix.
            others = node["parts"]["others"]
            count = len(_get_parts(parts["sample"], "arms")["designs"])
            padding = [(0, 0), (0, count - others.shape[1]), (0, 0), (0, 0)]
            node["parts"]["others"] = np.pad(others, padding, constant_values=np.nan)
    if tag == "mixed model":
        fields = {"group_count": settings["n_groups"], "ignores_fpc": settings["ignores_fpc"]}
        components.append(
            _make_node("random intercept", name=settings["groups"], codes=parts["groups"], **fields)
        )
    spec = _make_node(
        "scrambled spec" if tag == "scrambled model" else "spec",
        **{name: parts[name] for name in ("sample", "title", "is_labelled")},
        source=source,
        link=settings.get("link", "logit"),
        slopes=settings.get("slopes", "higher"),
        components=tuple(components),
        simplex_names=[f"theta{cell}" for cell in range(1, 5)] if is_combination else None,
        is_null=False,
    )
    return {"spec": spec, "formula": parts["formula"], "k_constant": parts["k_constant"]}


def _migrate_results(tag: str, parts: Parts) -> Parts:
    """Replace the cache keys that were made from method names with the snapshot's own."""
    snapshot = None
    if (memory := parts.pop("memory")) is not None:
        names = _SNAPSHOT_NAMES | {
            "_doubt": "outcome_warning" if tag == "predictor results" else "items_warning"
        }
        entries = {}
        for key, value in _read_dict(memory).items():
            name, bracket, arguments = key.replace(
                "test_noncompliance[]", "share_test[0]"
            ).partition("[")
            entries[names.get(name, name.lstrip("_")) + bracket + arguments] = value
        snapshot = _make_node("summary snapshot", entries=_make_dict(entries))
    return parts | {"snapshot": snapshot}


def _build_posterior_footer(parts: Parts) -> Parts:
    count = dict(parts["facts"]).get("No. Observations")
    design = "".join(note[8:-1] for note in parts["notes"] if note.startswith("Design: "))
    return _make_dict({"N": f"{int(count):,}" if count else "", "Design": design})


def _migrate_v1_node(tag: str, parts: Parts) -> Any:
    match tag:
        case "date":
            return datetime.date(**parts)
        case "covariates" | "imputed covariates":
            _migrate_covariates(parts)
        case "respondents" | "imputed respondents":
            _migrate_respondents(parts)
        case "item":
            parts["scope"] = _make_scope(parts.pop("constants"))
        case "outcome":
            parts["scope"] = _make_scope()
        case "noncompliance":
            parts = _migrate_noncompliance(parts)
        case "bootstrap":
            parts["spec"] = None
        case "posterior":
            parts |= {"footer": _build_posterior_footer(parts), "spec": None}
        case _ if tag.endswith("model"):
            parts = _migrate_model(tag, parts)
        case _ if tag.endswith("results"):
            tag, parts = "results", _migrate_results(tag, parts)
    return _make_node(tag, **parts)


def _transform_tree(tree: Any, transform_node: Callable[[str, Parts], Any]) -> Any:
    """Apply `transform_node` to the tag and parts of every node, children first."""
    if isinstance(tree, list | tuple):
        return type(tree)(_transform_tree(item, transform_node) for item in tree)
    if not isinstance(tree, dict):
        return tree
    parts = {name: _transform_tree(part, transform_node) for name, part in tree["parts"].items()}
    return transform_node(tree["tag"], parts)


def migrate_v1_to_v2(tree: Any) -> Any:
    """Return the format 2 tree of a format 1 `tree`."""
    return _transform_tree(tree, _migrate_v1_node)


#: The migration from format i + 1 to the next is at index i.
MIGRATIONS = (migrate_v1_to_v2,)
