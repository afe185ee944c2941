"""Text that states what the answers of a design mean."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

from rrmodels.validation import describe_value

_MAX_LISTED_COUNT = 12


def collect_meanings(designs: Sequence[Any]) -> dict[Any, Any]:
    """Map each answer to its meaning, omitting answers on which `designs` disagree."""
    candidates: dict[Any, set[Any]] = {}
    for answers, meanings in dict.fromkeys((d.answers, d.meanings) for d in designs):
        for answer, meaning in zip(answers, meanings or [""] * len(answers), strict=True):
            candidates.setdefault(answer, set()).add(meaning)
    return {answer: texts.pop() if len(texts) == 1 else "" for answer, texts in candidates.items()}


def select_item(meanings: Mapping[Any, Any], index: int) -> dict[Any, Any]:
    """Return the meanings of item `index`, from those of a design whose answers are tuples."""
    return {
        answer[index]: meaning[index] if isinstance(meaning, tuple) else ""
        for answer, meaning in meanings.items()
    }


def _format_meaning(meaning: Any) -> str:
    if isinstance(meaning, tuple):
        return "; ".join(_format_meaning(item) or "unspecified" for item in meaning)
    return meaning


def format_answer(answer: Any, meanings: Mapping[Any, Any]) -> str:
    """Format an answer with its meaning, as in ``1 (yes)``."""
    meaning = _format_meaning(meanings.get(answer, ""))
    return describe_value(answer) + (f" ({meaning})" if meaning else "")


def format_answers(meanings: Mapping[Any, Any]) -> str:
    """Format the first answers with their meanings, followed by the count of the others."""
    texts = [format_answer(answer, meanings) for answer in islice(meanings, _MAX_LISTED_COUNT)]
    omitted_count = len(meanings) - len(texts)
    return ", ".join(texts) + (f" and {omitted_count:,} more" if omitted_count else "")


def describe_meanings(designs: Sequence[Any], arm_labels: Sequence[Any] | None = None) -> list[str]:
    """Return a sentence for each distinct set of answers and meanings among `designs`."""
    groups: dict[Any, list[int]] = {}
    for index, design in enumerate(designs):
        groups.setdefault((design.answers, design.meanings), []).append(index)
    sentences = []
    for indices in islice(groups.values(), _MAX_LISTED_COUNT):
        design, scope = designs[indices[0]], ""
        if len(groups) > 1 and arm_labels:
            labels = ", ".join(str(arm_labels[index]) for index in indices[:_MAX_LISTED_COUNT])
            scope = f" in arm{'s' * (len(indices) > 1)} {labels}"
        elif len(groups) > 1:
            scope = f" of {design.name}"
        meanings = collect_meanings([design])
        if design.meanings and isinstance(design.meanings[0], tuple):
            sentences += [
                f"Answers to item {index + 1}{scope}: "
                f"{format_answers(select_item(meanings, index))}."
                for index in range(len(design.meanings[0]))
            ]
        else:
            sentences.append(f"Answers{scope}: {format_answers(meanings)}.")
    return sentences
