"""Instructions for any policy: splitting a chain into steps, and the closed list that a compact policy knows."""

import difflib
import re
import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_runtime.free_text import MAX_QUOTED_CHARACTERS, Action, Step, check_text, parse_step, parse_steps
from gofer_runtime.wording import (
    DETERMINER,
    SEPARATOR,
    drop_implied_stops,
    is_prohibition,
    normalize_text,
    strip_courtesy,
)
from gofer_runtime.wording import is_stop as is_stop

if TYPE_CHECKING:  # the networks import this module, on hosts that lack pydantic
    from gofer_runtime.bundle.manifest import PolicyManifest

MOST_STEPS = 16
MAX_STEP_BYTES = 256  # of one step's prompt, in UTF-8
_MAX_NAME_SEPARATORS = 8  # commas, full stops and "and"s inside one known instruction
_BETWEEN_DIGITS = re.compile(r"(?<=\d)[\W_]+(?=\d)")
_EMOJI_VARIATION_SELECTORS = "\ufe0e\ufe0f"


def split_steps(manifest: PolicyManifest, text: str) -> list[str]:
    """Returns the canonical prompt of each step of `text`, for the policy that `manifest` describes.

    A text for which `is_stop` is true gives `["stop"]`, for any policy. Joining the prompts with ", " and splitting
    them again gives the same prompts. Raises `GoferError` if the policy does not support one of the steps.
    """
    if is_stop(text):
        return [Step(Action.STOP).prompt]
    if manifest.is_base:
        prompts = [step.prompt for step in parse_steps(text)]
        _check_step_count(len(prompts))
    else:
        prompts = Instructions(manifest.instructions).steps(text)
    if any(len(prompt.encode()) > MAX_STEP_BYTES for prompt in prompts):
        raise GoferError(f"a step may have up to {MAX_STEP_BYTES} bytes: use a shorter name")
    return prompts


class Instructions:
    """The closed list of instructions, `known`, that a policy was trained on."""

    def __init__(self, known: Sequence[str]) -> None:
        self.known = list(known)
        self.words = sorted({word for instruction in known for word in instruction.split()})
        length = max(len(instruction.split()) for instruction in known)
        numbers = ([self.words.index(word) + 1 for word in instruction.split()] for instruction in known)
        self._tokens = {text: np.pad(row, (0, length - len(row))) for text, row in zip(known, numbers, strict=True)}
        self._by_key: dict[str, list[str]] = {}
        for instruction in self._tokens:
            self._by_key.setdefault(_get_match_key(instruction), []).append(instruction)

    def ground(self, text: str) -> str:
        """Returns the known instruction that `text` words, ignoring case, spacing, punctuation and courtesy."""
        check_text(text)
        instruction = self._find_instruction(text)
        if instruction is None:
            quoted = text.strip()[:MAX_QUOTED_CHARACTERS]
            raise GoferError(f"the policy does not know {quoted!r}: try {self._find_nearest(text)!r}")
        return instruction

    def steps(self, text: str) -> list[str]:
        """Returns the known instructions that `text` chains with punctuation, `then` or `and`.

        `it` is the box, and `put it down` means on what the step before named, or on the floor if it named nothing.
        """
        check_text(text)
        if instruction := self._find_spelling(text):
            return [instruction]
        clauses = self._split_clauses(normalize_text(text)) or [text]
        _check_step_count(len(clauses))
        steps: list[str] = []
        for clause in clauses:
            steps.append(self._find_instruction(clause) or self.ground(_resolve_pronoun(clause, steps)))
        return steps

    def tokens(self, text: str) -> Array:
        """Returns each word's index in `words`, counted from 1 and padded with 0."""
        return self._tokens[self.ground(text)]

    def index(self, text: str) -> int:
        """Returns the index in `known` of the instruction that `text` words."""
        return self.known.index(self.ground(text))

    def _split_clauses(self, text: str) -> list[str]:
        """Splits `text` at each separator that is not inside a known instruction. The longest instruction wins."""
        pieces = ["", *SEPARATOR.split(strip_courtesy(text))]  # a separator, then a clause, and so on
        clauses: list[str] = []
        separators = []
        start = 1
        while start < len(pieces) and len(clauses) <= MOST_STEPS + 2:  # too many, even if two are implied stops
            last = min(len(pieces), start + 2 * _MAX_NAME_SEPARATORS + 1)
            ends = (end for end in range(last, start + 1, -2) if self._find_instruction("".join(pieces[start:end])))
            end = next(ends, start + 1)
            clause = "".join(pieces[start:end])
            if _get_match_key(strip_courtesy(clause)):
                clauses.append(clause)
                separators.append(pieces[start - 1])
            start = end + 1
        return drop_implied_stops(clauses, separators)

    def _find_instruction(self, text: str) -> str | None:
        if instruction := self._find_spelling(text):
            return instruction
        command = strip_courtesy(normalize_text(text))
        with_article = re.sub(rf"^(\w+(?: up)?)(?: me)? {DETERMINER} ", r"\1 the ", command)
        return self._find_spelling(command) or self._find_spelling(with_article) or self._find_paraphrase(command)

    def _find_spelling(self, text: str) -> str | None:
        if text in self._tokens:
            return text
        candidates = self._by_key.get(_get_match_key(text), [])
        if len(candidates) > 1:  # they differ only in spacing or punctuation, so those must match too
            spelling = strip_courtesy(normalize_text(text))
            candidates = [each for each in candidates if strip_courtesy(normalize_text(each)) == spelling]
        return candidates[0] if candidates else None

    def _find_paraphrase(self, command: str) -> str | None:
        try:
            return self._find_spelling(parse_step(command).prompt)
        except GoferError:
            return None

    def _find_nearest(self, text: str) -> str:
        """Returns the known instruction most like `text`, preferring one whose last word, its object, is in `text`."""
        command = strip_courtesy(normalize_text(text))[:MAX_QUOTED_CHARACTERS]
        if is_prohibition(command):
            return Step(Action.STOP).prompt
        command = re.sub(r"^grab\b", "pick up", command)

        def score_similarity(instruction: str) -> tuple[bool, float]:
            spelling = normalize_text(instruction)
            return spelling.split()[-1] in command.split(), difflib.SequenceMatcher(None, command, spelling).ratio()

        return max(self.known, key=score_similarity)


def thing_named(instruction: str) -> str:
    """What an instruction to fetch asks for."""
    return instruction.partition(" the ")[2]


def _check_step_count(step_count: int) -> None:
    if step_count > MOST_STEPS:
        raise GoferError(f"an instruction may have up to {MOST_STEPS} steps")


def _resolve_pronoun(clause: str, previous_steps: list[str]) -> str:
    key = _get_match_key(strip_courtesy(clause))
    if key in ("putitdown", "setitdown"):
        previous_step = previous_steps[-1] if previous_steps else ""
        support = re.search(r"\b(?:to|toward|approach) (the .*)", previous_step)
        return f"put down the box on {support[1] if support else 'the floor'}"
    if key == "pickitup":
        return "pick up the box"
    return re.sub(r"\bit\b", "the box", clause)


def _get_match_key(text: str) -> str:
    """Returns the letters, digits, marks and pictographs of `text`, with one "." for any gap between two digits."""
    groups = _BETWEEN_DIGITS.split(unicodedata.normalize("NFKC", text).casefold())
    return ".".join("".join(filter(_is_significant, group)) for group in groups)


def _is_significant(character: str) -> bool:
    category = unicodedata.category(character)
    is_symbol = category in ("So", "Sk", "Mn", "Mc") and not character.isascii()
    return character.isalnum() or (is_symbol and character not in _EMOJI_VARIATION_SELECTORS)
