"""Free-text instructions for a base policy: walking to a described object, turning, and stopping.

The grammar is an allow-list of commands. Only the object's description is open, and it is checked for words that
would change the command's meaning, so that an unsupported request is refused and never executed as a plain walk.
"""

import re
import unicodedata
from dataclasses import dataclass
from enum import StrEnum

from gofer_bridge.errors import GoferError
from gofer_runtime.wording import (
    COMMAND_VERB,
    DETERMINER,
    MAX_TEXT_CHARACTERS,
    SEPARATOR,
    WALK_VERB,
    drop_implied_stops,
    is_prohibition,
    is_stop,
    is_stop_clause,
    normalize_text,
    starts_with_command,
    strip_courtesy,
)

MAX_TARGET_WORDS = 10
MAX_TARGET_BYTES = 200  # in UTF-8
MAX_QUOTED_CHARACTERS = 60  # of the user's text, in a refusal


class Action(StrEnum):
    WALK_TO = "walk_to"
    TURN_LEFT = "turn_left"
    TURN_RIGHT = "turn_right"
    TURN_AROUND = "turn_around"
    STOP = "stop"


@dataclass(frozen=True)
class Step:
    """One command. `target` is the lower-case description of a `WALK_TO`'s object, with no article, or else empty."""

    action: Action
    target: str = ""

    @property
    def prompt(self) -> str:
        """The canonical wording, which `parse_step` maps back to this step."""
        if self.action is Action.WALK_TO:
            return f"walk to the {self.target}"
        return self.action.replace("_", " ")


_NEAR = r"(?:to|towards?|by|near|beside|next to|close to|closer to|in front of)"
_WALK = re.compile(
    r"(?:(?:go|come) )?(?:"
    rf"(?:{WALK_VERB}|going|walking|heading|moving|coming)"
    rf"(?: (?:on|over|up|back|across|straight|right|directly|all the way))* {_NEAR}|"
    rf"stand(?: right| over)? (?:at|{_NEAR})|to(?:wards?)?|goto|head for|approach|visit|"
    r"find(?: me)?|finding|locate|seek(?: out)?|(?:look|search|looking)(?: around)? for|where(?: is| are|'s)"
    r") (?P<description>.+?)(?: (?:right )?over there)?"
)
_WALK_TO_IT = re.compile(rf"{WALK_VERB}(?: over| up)? (?:{_NEAR} it|there)|approach it")  # "find the bed and go to it"
_TURN_VERB = r"(?:turn|turning|rotate|pivot|face)(?: yourself)?"
_QUARTER_TURN = r"(?: (?:by )?(?:90|ninety) ?(?:degrees|deg|°))?"
_SIDE_TURN = (
    rf"{_TURN_VERB}{_QUARTER_TURN} (?:(?:to|towards?) (?:the |your )?)?(?:{{side}}|{{rotation}}){_QUARTER_TURN}|"
    r"(?:(?:make|take|do) a )?{side} turn|(?:make|take) a {side}"
)
_TURNS = {
    Action.TURN_LEFT: re.compile(_SIDE_TURN.format(side="left", rotation="(?:counter|anti)-?clockwise")),
    Action.TURN_RIGHT: re.compile(_SIDE_TURN.format(side="right", rotation="clockwise")),
    Action.TURN_AROUND: re.compile(
        rf"{_TURN_VERB} (?:(?:right |back )?a?round|back|(?:to face )?the (?:other|opposite) (?:way|direction)|"
        r"(?:around |by )?180(?: ?(?:degrees|deg|°))?)|(?:(?:do|make) an? )?(?:about[ -](?:face|turn)|u[ -]turn|180)"
    ),
}

_PRONOUN = r"(?:it|me|you|him|her|them|us|yourself|there|here)"
_DIRECTION = r"(?:left|right|front|back|rear|side|other side|top|middle|end|north|south|east|west)"
_UNIT = r"(?:m|cm|meters?|metres?|feet|foot|ft|steps?|paces?|degrees?|s|secs?|seconds?|mins?|minutes?|hours?|times)"
_NUMBER = r"(?:[\d.]+|an?|a few|half an?|one|two|three|four|five|six|seven|eight|nine|ten)"
_LEADING_DETERMINER = re.compile(rf"^{DETERMINER} (?:(?:nearest|closest) )?")
_NOT_AN_OBJECT = re.compile(
    rf"(?:{_PRONOUN}|{DETERMINER}|{_DIRECTION}|thing|sleep|work|"
    r"start|beginning|starting (?:point|position)|(?:same|previous|last) (?:place|spot|position|one)|[-\d\s.,()]+)|"
    rf"(?:{_DIRECTION}(?: side)? of|(?:other )?one(?!\S)|(?:some|any|no|every)(?:thing|where|one|body)|"
    rf"where|wherever|what|whatever|how|out|way|within|{_NUMBER} ?{_UNIT} (?:from|of))\b.*"
)
_QUALIFIER = re.compile(
    r" (?:not|no(?= the )|never|a little$|a bit$|"
    r"don't|dont|without|but|avoiding|except|unless|if|until|while|when|after|before|via|through|"
    r"because|instead|or|away|later|tomorrow|twice|slowly|quickly|backwards?|sideways|holding|carrying|"
    r"(?<!bus )(?<!door )(?:fast|slow|stop|halt|cancel|wait)$|"
    rf"(?:next to |near |by |behind |in front of |with )?{_PRONOUN}$|"
    rf"(?:in|for|at|within) {_NUMBER} ?{_UNIT}|{_NUMBER} times|"
    rf"so (?:that|i|you|we)|(?:and|to) {COMMAND_VERB}|"
    rf"{COMMAND_VERB} (?:(?:up|down|to|for) )?(?:{DETERMINER}|{_PRONOUN})|turn (?:left|right|around)|sit down)(?!\S)"
)
"""Where a description stops naming an object, and starts a condition, a manner or a second command."""

_SECOND_OBJECT = re.compile(rf" and (?:to )?{DETERMINER} ")
_VERB_PHRASE = re.compile(rf"(?:don't|dont|never|not)\b|\w+ (?:{DETERMINER}|{_PRONOUN}|up|down)(?!\S)")
_ENDS_IN_ADJECTIVE = re.compile(
    r"\b(?:big|small|large|little|tall|short|long|wide|low|round|square|old|new|soft|dark|light|bright|wooden|metal|"
    r"black|white|grey|gray|red|green|blue|yellow|brown|orange|pink|purple|beige|striped|comfy|fluffy)$"
)
_ENDS_IN_ABBREVIATION = re.compile(r"\s(?:no|nr|dr|mr|mrs|ms|st)$")
_MENTIONED_OBJECT = re.compile(
    rf"\b{DETERMINER} (?:{_DIRECTION}(?: side)? of {DETERMINER} )?(.+?)"
    r"(?=[,;!?]|\.(?: |$)| (?:and|then|to|from|for|on|off|in|into|at|with|up|down|over|please|is|are)\b|$)"
)


def parse_step(text: str) -> Step:
    """Returns the one step that `text` words. Raises `GoferError` if it is unsupported, or a chain of steps."""
    steps = parse_steps(text)
    if len(steps) > 1:
        raise GoferError(f"a prompt is one step, and this has {len(steps)}: send {steps[0].prompt!r} first")
    return steps[0]


def parse_steps(text: str) -> list[Step]:
    """Returns the steps that `text` chains with punctuation, "then" or "and". A `STOP` is always the only step.

    Raises `GoferError`, with the nearest supported instruction, if any step is unsupported.
    """
    if is_stop(text):
        return [Step(Action.STOP)]
    check_text(text)
    steps: list[Step] = []
    for clause in _split_clauses(normalize_text(text)):
        follows_walk = bool(steps) and steps[-1].action is Action.WALK_TO
        if not (follows_walk and _WALK_TO_IT.fullmatch(strip_courtesy(clause))):
            steps.append(_parse_clause(clause))
    return steps


def check_text(text: str) -> None:
    """Raises `GoferError` if `text` is longer than `MAX_TEXT_CHARACTERS`, or has a control character."""
    if len(text) > MAX_TEXT_CHARACTERS:
        raise GoferError(f"an instruction may have up to {MAX_TEXT_CHARACTERS} characters: shorten it")
    for character in text:
        if unicodedata.category(character) in ("Cc", "Cs") and not character.isspace():
            raise GoferError(f"the instruction has the unprintable character {character!r}: remove it")


def _split_clauses(text: str) -> list[str]:
    pieces = SEPARATOR.split(strip_courtesy(text))
    clauses: list[str] = []
    separators: list[str] = []
    for separator, piece in zip(["", *pieces[1::2]], pieces[::2], strict=True):
        if clauses and _continues_name(clauses[-1], separator, piece):
            clauses[-1] += separator + piece
        elif clauses and separator == " and " and clauses[-1] in ("go", "come"):  # "go and find the sofa"
            clauses[-1] = piece
        elif strip_courtesy(piece):
            clauses.append(piece)
            separators.append(separator)
    return drop_implied_stops(clauses, separators) or [text]


def _continues_name(clause: str, separator: str, piece: str) -> bool:
    """Returns whether `separator` is inside an object's name, as in "shelf 1.1" or "the pots and pans"."""
    if not piece or not _WALK.fullmatch(strip_courtesy(clause)):
        return False
    if starts_with_command(piece) or is_stop_clause(piece) or not strip_courtesy(piece):
        return False
    match separator:
        case " and ":
            is_turn = any(pattern.fullmatch(piece) for pattern in _TURNS.values())
            return not is_turn and not _VERB_PHRASE.match(piece)
        case ".":
            return True
        case ",":
            return clause[-1].isdigit() and piece[0].isdigit()
        case ", ":
            return bool(_ENDS_IN_ADJECTIVE.search(clause)) and not _VERB_PHRASE.match(piece)
        case ". ":
            return bool(_ENDS_IN_ABBREVIATION.search(clause))
    return False


def _parse_clause(clause: str) -> Step:
    command = strip_courtesy(clause)
    if is_stop_clause(command):
        raise GoferError(f"the policy cannot pause within a chain: say 'stop' alone, or leave out {_quote(command)}")
    for action, pattern in _TURNS.items():
        if pattern.fullmatch(command):
            return Step(action)
    if walk := _WALK.fullmatch(command):
        target = _LEADING_DETERMINER.sub("", walk["description"])
        if target.startswith("'") and target.endswith("'"):
            target = target.strip("' ")
        if _is_object(target):
            _check_length(target)
            return Step(Action.WALK_TO, target)
    raise GoferError(f"the policy cannot do {_quote(command)}: try {_suggest_step(command).prompt!r}")


def _is_object(target: str) -> bool:
    if not any(unicodedata.category(character) in ("So", "Nd") or character.isalpha() for character in target):
        return False
    if _SECOND_OBJECT.search(target) and " between " not in target:
        return False
    if " with " in target:  # "the table with the flowers on it"
        target = target.removesuffix(" it")
    return not _NOT_AN_OBJECT.fullmatch(target) and not _QUALIFIER.search(target)


def _check_length(target: str) -> None:
    if len(target.split()) > MAX_TARGET_WORDS or len(target.encode()) > MAX_TARGET_BYTES:
        raise GoferError(
            f"an object's description may have up to {MAX_TARGET_WORDS} words and {MAX_TARGET_BYTES} bytes: shorten it"
        )


def _suggest_step(command: str) -> Step:
    """Returns a walk to the last object that `command` mentions, or else a turn in its direction, or an example."""
    if is_prohibition(command):
        return Step(Action.STOP)
    words = set(command.split())
    if "away" in words:
        return Step(Action.TURN_AROUND)
    unqualified = _QUALIFIER.split(command)[0] if _WALK.fullmatch(command) else command
    for target in reversed(_MENTIONED_OBJECT.findall(unqualified)):
        if _is_object(target) and len(target) <= MAX_QUOTED_CHARACTERS and not re.search(rf"\b{_UNIT}$|^bit\b", target):
            return Step(Action.WALK_TO, target)
    if "right" in words:
        return Step(Action.TURN_RIGHT)
    if words & {"back", "backward", "backwards", "spin", "return"}:
        return Step(Action.TURN_AROUND)
    if words & {"left", "turn", "rotate"}:
        return Step(Action.TURN_LEFT)
    return Step(Action.WALK_TO, "sofa")


def _quote(text: str) -> str:
    return repr(text[:MAX_QUOTED_CHARACTERS])
