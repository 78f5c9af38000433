"""The English that any instruction may have around its commands: courtesy, step separators and stops."""

import re
import unicodedata

MAX_TEXT_CHARACTERS = 1000

DETERMINER = r"(?:the|a|an|my|your|our|his|her|their|that|this|those|these|some|any)"
WALK_VERB = r"(?:go|walk|head|move|come|get|navigate|proceed|travel|step|return|wander|stroll|(?:make|find) your way)"
COMMAND_VERB = (
    rf"(?:{WALK_VERB}|approach|reach|visit|find|locate|look|search|seek|where|turn|rotate|pivot|face|stand|"
    r"bring|fetch|grab|pick|lift|carry|take|put|set|place|drop|give|hand|deliver|hold|open|close|shut|push|pull|press|"
    r"sit|lie|kneel|crouch|squat|bend|run|jog|sprint|hurry|jump|hop|climb|crawl|dance|spin|wave|point|touch|kick|"
    r"throw|follow|chase|lead|show|tell|say|speak|sing|clean|wash|wipe|tidy|pour|make|do|check|inspect|count|leave|"
    r"exit|enter|keep|continue|repeat|rest|sleep|relax|switch|start|avoid|charge|report|help|feed|cook|eat|read|play|"
    r"march|skip|bow|nod|clap|salute|stretch|juggle|knock|sweep|unplug|shut down|power off|scan|see|listen|call)"
)
"""Verbs that start a command, whether or not any policy supports it."""

SEPARATOR = re.compile(r"((?:\s*(?:[,;.!?\u3002]|\b(?:and|then|after that|afterwards)\b))+\s*)")
"""Anything that can separate two steps. `split` returns the separators too, at the odd indices."""

_COURTESY_PREFIX = re.compile(
    r"^(?:(?:please|pls|kindly|hey|hi|hello|ok|okay|alright|so|now|just|first|next|finally|also|carefully|gofer|robot|"
    r"g1|thanks|thank you|(?:can|could|would|will) you(?: mind| be able to| possibly)?|you (?:can|should|must|need to)|"
    r"(?:i want|i need|i'd like|i would like) you to|let's|try to|try and|go ahead(?= and\b)(?: and)?)(?:[\s,:!.]+|$))+"
)
_COURTESY_SUFFIX = re.compile(
    r"(?:(?<!\bthe)[ ,](?:please|pls|thanks|thank you|for me|(?<!turn )(?<!the )(?<!your )right (?:now|away)|now|"
    r"at once|immediately|again|carefully|(?:will|would|can|could) you|if you (?:can|could|would))|"
    r", ?(?:gofer|robot|g1|ok|okay))$"
)
_MAX_SUFFIX_CHARACTERS = 20
_STOP = re.compile(
    r"(?:(?:no|oh|wait|i said|emergency|full) )*(?:"
    rf"(?:sto+p+|halt|wait)(?! (?:at|by|near|beside|next to|in front of) {DETERMINER} )\b.*|"
    r"(?:freeze|pause|cancel|abort|whoa|quit|cease|e-?stop|never ?mind|hang on)\b.*|"
    r"(?:stay|stand|hold|remain|keep|be)(?: right)? (?:still|put|there|here|where you are|in place)|"
    r"stay|stand|stand by|hold(?: on| up| it|(?: your)? position)?|(?:that's |that is )?enough|"
    r"come to a (?:stop|halt|standstill)|go no (?:further|farther|closer)|"
    r"(?:don't|dont|do not) (?:move|go|walk)(?: (?:any )?(?:further|farther|closer|more|anymore|anywhere))?)"
)
_FINAL_STOP = re.compile(
    r"(?:stop|halt|wait|stay|stand)(?: still| put| there| (?:by|near|beside|next to|in front of) it)?"
)
_PROHIBITION = re.compile(r"(?:i )?(?:don't|dont|do not|not|never|avoid|stay away|keep away)\b(?! stop)")
_COMMAND_START = re.compile(rf"{COMMAND_VERB}\b")
_EDGE_PUNCTUATION = " ,;:.!?\u3002"
_QUOTES = str.maketrans({"\u2018": "'", "\u2019": "'", '"': None, "\u201c": None, "\u201d": None})


def normalize_text(text: str) -> str:
    """Returns `text` in lower case and NFC, with single spaces, no double quotes, and ";" for a line break."""
    one_line = "; ".join(unicodedata.normalize("NFC", text).strip().splitlines())
    return " ".join(one_line.lower().translate(_QUOTES).split())


def strip_courtesy(clause: str) -> str:
    """Returns the normalized `clause` without "please", "could you" and similar words, or punctuation, at its ends."""
    clause = _COURTESY_PREFIX.sub("", clause.strip(_EDGE_PUNCTUATION))
    while suffix := _COURTESY_SUFFIX.search(clause, len(clause) - _MAX_SUFFIX_CHARACTERS):
        clause = clause[: suffix.start()].strip(_EDGE_PUNCTUATION)
    return clause


def is_stop_clause(clause: str) -> bool:
    """Returns whether one normalized `clause` is "stop" or another wording of it."""
    return bool(_STOP.fullmatch(strip_courtesy(clause)))


def starts_with_command(clause: str) -> bool:
    """Returns whether the normalized `clause` starts with a `COMMAND_VERB`, after any courtesy."""
    return bool(_COMMAND_START.match(strip_courtesy(clause)))


def is_prohibition(clause: str) -> bool:
    """Returns whether the normalized `clause` forbids a motion, as "don't go to the sofa" does."""
    return bool(_PROHIBITION.match(strip_courtesy(clause)))


def is_stop(text: str) -> bool:
    """Returns whether `text` asks for a stop.

    It does if it has a stop and no other command ("no, stop, you will hit the table"), or if it opens with a stop as
    a sentence of its own ("stop! come back"), since refusing the rest would leave the robot moving.
    """
    pieces = SEPARATOR.split(strip_courtesy(normalize_text(text[:MAX_TEXT_CHARACTERS])))
    clauses = pieces[::2]
    if is_stop_clause(clauses[0]) and not any(map(_is_conjunction, pieces[1:2])):
        return True
    other_clauses = [clause for clause in clauses if not is_stop_clause(clause)]
    return len(other_clauses) < len(clauses) and not any(map(starts_with_command, other_clauses))


def drop_implied_stops(clauses: list[str], separators: list[str]) -> list[str]:
    """Returns `clauses` without the stops that change nothing: "stop and ..." first, or "... and stop" last.

    `separators[i]` is the text before `clauses[i]`. Any other stop may be a pause or a retraction, so it is kept.
    """
    if len(clauses) > 1 and _FINAL_STOP.fullmatch(strip_courtesy(clauses[-1])) and _is_conjunction(separators[-1]):
        clauses = clauses[:-1]
    if len(clauses) > 1 and strip_courtesy(clauses[0]) == "stop" and _is_conjunction(separators[1]):
        clauses = clauses[1:]
    return clauses


def _is_conjunction(separator: str) -> bool:
    return any(character.isalpha() for character in separator)
