"""Which wordings a policy accepts, what they mean, and how the rest are refused."""

import pytest

from gofer_bridge.errors import GoferError
from gofer_runtime.free_text import Action, Step, parse_step
from gofer_runtime.instructions import MAX_STEP_BYTES, Instructions, is_stop, split_steps
from scripted_policy import make_base_manifest

WALKS = {
    "please walk over to the red armchair": "red armchair",
    "could you head to the kitchen table?": "kitchen table",
    "go find my backpack": "backpack",
    "go and find the fire extinguisher": "fire extinguisher",
    "come to the sofa": "sofa",
    "go stand by the TV": "tv",
    "go and stand next to the fridge": "fridge",
    "stand in front of the mirror": "mirror",
    "where is the plant": "plant",
    "Where\u2019s my umbrella?": "umbrella",
    "where are the shoes?": "shoes",
    "  WALK\tto   the chair!!": "chair",
    "walk to sofa": "sofa",
    "walk toward a lamp": "lamp",
    "move towards that desk": "desk",
    "approach the whiteboard": "whiteboard",
    "make your way to the door, please": "door",
    "navigate to the nearest chair": "chair",
    "head on over to the couch": "couch",
    "head for the stairs": "stairs",
    "get close to the oven": "oven",
    "go back to the sofa": "sofa",
    "return to the desk": "desk",
    "Hey Gofer, can you please go to the bed? Thanks!": "bed",
    "I'd like you to walk up to the piano": "piano",
    "would you mind walking to the sink": "sink",
    "go to the bookshelf right now": "bookshelf",
    "go ahead and walk to the bin": "bin",
    "find me a chair": "chair",
    "look for the printer": "printer",
    "search for an orange": "orange",
    "locate the washing machine": "washing machine",
    "walk to the sofa over there": "sofa",
    "go to the chair by the window": "chair by the window",
    "go to the lamp next to the sofa": "lamp next to the sofa",
    "go to the lamp between the sofa and the table": "lamp between the sofa and the table",
    "go to the table with the flowers on it": "table with the flowers on it",
    "go to the big, red chair": "big, red chair",
    "go to the back door": "back door",
    "go to the stop sign": "stop sign",
    "go to the bus stop": "bus stop",
    "go to the TV stand": "tv stand",
    "go to the light switch": "light switch",
    "go to the step ladder": "step ladder",
    "go to the 3D printer": "3d printer",
    "go to the IT desk": "it desk",
    "go to the robot": "robot",
    "go to Anna's desk": "anna's desk",
    'go to the "blue bin"': "blue bin",
    "go to shelf no. 3": "shelf no. 3",
    "find the table and walk over to it": "table",
    "go to the table and stop": "table",
    "go to the table, then wait there": "table",
}
TURNS = {
    "turn left": ("Turn left.", "turn to the left", "turn to your left", "rotate left", "face left", "make a left turn",
                  "take a left", "turn 90 degrees to the left", "rotate counterclockwise", "could you turn left?"),
    "turn right": ("turn right", "turn right now", "please turn right", "turn right 90 degrees", "turn clockwise"),
    "turn around": ("turn around", "turn round", "turn back", "face the other way", "about face", "do a 180",
                    "turn 180 degrees", "make a U-turn", "turn yourself around", "stop and turn around"),
}  # fmt: skip
STOPS = (
    *("stop", "STOP!!!", "halt", "freeze", "wait", "stay there", "don't move", "Don\u2019t move!", "do not move"),
    *("please stop", "stop now", "stop stop stop", "no, stop", "hold on", "hold still", "stand still", "stay put"),
    *("stay where you are", "wait a second", "wait for me", "cancel", "abort", "whoa", "that's enough", "never mind"),
    *("stop walking", "stop going to the sofa", "stop turning left", "stop, you will hit the table", "stop at once"),
    *("stop! don't go to the sofa", "stop and wait", "could you stop?", "come to a stop", "go no further", "stopp"),
    *("no no no stop", "I said stop", "stop! come back", "wait 5 seconds", "stop " * 300),
)
CHAINS = {
    "go to the sofa, then turn around and walk to the table": ["walk to the sofa", "turn around", "walk to the table"],
    "turn left and find the pots and pans": ["turn left", "walk to the pots and pans"],
    "go to the black and white chair and turn right": ["walk to the black and white chair", "turn right"],
    "First go to shelf 1.1. Next, go to shelf 11.": ["walk to the shelf 1.1", "walk to the shelf 11"],
    "find the lamp; after that, please come to the desk": ["walk to the lamp", "walk to the desk"],
    "turn around and go and find the bin": ["turn around", "walk to the bin"],
    "go to the sofa\nturn left": ["walk to the sofa", "turn left"],
}
REFUSALS = {  # and the suggestion
    "bring me the red cup": "walk to the red cup",
    "pick up the box": "walk to the box",
    "fetch my slippers": "walk to the slippers",
    "get the mug": "walk to the mug",
    "open the door": "walk to the door",
    "sit on the chair": "walk to the chair",
    "run to the fridge": "walk to the fridge",
    "carry the box to the table": "walk to the table",
    "look at the lamp": "walk to the lamp",
    "turn to the lamp": "walk to the lamp",
    "turn on the lamp": "walk to the lamp",
    "walk around the table": "walk to the table",
    "go under the table": "walk to the table",
    "go to the left of the table": "walk to the table",
    "stop at the table": "walk to the table",
    "walk slowly to the table": "walk to the table",
    "walk to the table backwards": "walk to the table",
    "walk to the table without passing the lamp": "walk to the table",
    "go to the table in 5 minutes": "walk to the table",
    "go to the table if it is free": "walk to the table",
    "go to the table to pick up the cup": "walk to the table",
    "go to the table turn left": "walk to the table",
    "go to the table and grab the cup": "walk to the cup",
    "go to the table and polish the vase": "walk to the vase",
    "go to the table or the desk": "walk to the table",
    "go to the table and the desk": "walk to the desk",
    "go to the chair next to me": "walk to the chair",
    "walk away from the table": "turn around",
    "go to the table 2 times": "walk to the table",
    "go to the one on the left": "turn left",
    "can you not go to the table": "stop",
    "go back": "turn around",
    "go left": "turn left",
    "go to the right": "turn right",
    "turn 45 degrees": "turn left",
    "turn right 45 degrees": "turn right",
    "turn slightly left": "turn left",
    "don't go to the sofa": "stop",
    "never walk to the stairs": "stop",
    "stay away from the stairs": "stop",
    **dict.fromkeys(("dance", "sit down", "walk 3 m", "walk forward", "follow me", "come here"), "walk to the sofa"),
    **dict.fromkeys(("go to it", "go there", "go to sleep", "where are you", "find someone"), "walk to the sofa"),
    **dict.fromkeys(("", "please", "go to the", "go to the ???", "find out what time it is"), "walk to the sofa"),
    **dict.fromkeys(("go to the desk and dance", "go to the desk, juggle", "don't stop"), "walk to the sofa"),
}
NAMES = (
    *("shelf 1.1", "shelf 11", "shelf 1-1", "shelf 1 1", "shelf 1,1", "pots and pans", "pots", "black and white chair"),
    *("café table", "cafe table", "straße", "沙发", "книжная полка", "कुर्सी", "कुर्सि", "🍎", "🍌", "🍎 bowl", "bowl"),
    *("c# book", "c++ book", "c book", "nut and bolt set", "👍🏽 mug", "👍 mug"),
)


@pytest.fixture
def base(carry):
    return make_base_manifest(carry.manifest)


def get_refusal(manifest, text):
    with pytest.raises(GoferError) as refusal:
        split_steps(manifest, text)
    return str(refusal.value)


@pytest.mark.parametrize(("text", "target"), WALKS.items())
def test_a_walk_in_any_ordinary_wording_gives_its_target(base, text, target):
    assert parse_step(text) == Step(Action.WALK_TO, target)
    (prompt,) = split_steps(base, text)
    assert parse_step(prompt).target == target
    assert not is_stop(text)


@pytest.mark.parametrize(("text", "prompt"), [(text, prompt) for prompt, texts in TURNS.items() for text in texts])
def test_a_turn_in_any_ordinary_wording_gives_its_direction(base, text, prompt):
    assert split_steps(base, text) == [prompt]


@pytest.mark.parametrize("text", STOPS, ids=lambda text: text[:30])
def test_a_stop_never_starts_a_motion(base, carry, text):
    assert is_stop(text)
    assert parse_step(text).action is Action.STOP
    assert split_steps(base, text) == split_steps(carry.manifest, text) == ["stop"]


@pytest.mark.parametrize(("text", "prompts"), CHAINS.items())
def test_a_chain_splits_between_steps_and_not_inside_names(base, text, prompts):
    assert split_steps(base, text) == prompts
    assert split_steps(base, ", ".join(prompts)) == prompts
    with pytest.raises(GoferError, match="one step"):
        parse_step(text)


@pytest.mark.parametrize(("text", "suggestion"), REFUSALS.items())
def test_an_unsupported_request_is_refused_with_the_nearest_supported_one(base, text, suggestion):
    message = get_refusal(base, text)
    assert message.endswith(f": try {suggestion!r}")
    assert len(message) <= 120


@pytest.mark.parametrize(
    "text",
    [
        "wait 5 seconds, then go to the sofa",
        "go to the sofa, wait, then go to the table",
        "go to the sofa. No, stop!",
        "go to the sofa stop",
        "go to the sofa and stop the music",
        "go to the sofa, not the chair",
        "go to the sofa and wait 5 minutes and turn left",
    ],
)
def test_a_pause_or_a_retraction_in_a_chain_is_refused(base, text):
    assert not is_stop(text)
    assert "the policy cannot" in get_refusal(base, text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("go to the " + "a" * 1000, "up to 1000 characters"),
        ("go to the " + "big " * 10 + "sofa", "up to 10 words"),
        ("go to the " + "沙" * 67, "200 bytes"),
        ("turn left, " * 17, "up to 16 steps"),
        ("go to the so\0fa", "unprintable"),
        ("go to the \udcff", "unprintable"),
    ],
    ids=range(6),
)
def test_each_limit_is_named(base, text, cause):
    assert cause in get_refusal(base, text)


def test_the_longest_description_fits_a_step(base):
    (prompt,) = split_steps(base, "go to the " + "🍎" * 50)
    assert len(prompt.encode()) <= MAX_STEP_BYTES


@pytest.mark.parametrize("name", NAMES)
def test_each_name_resolves_to_itself_alone_and_in_a_chain(base, carry, name):
    known = [*(f"walk to the {each}" for each in NAMES), "turn around"]
    closed = carry.manifest.model_copy(update={"instructions": known})
    expected = f"walk to the {name}"
    for manifest in (base, closed):
        assert split_steps(manifest, f"Please go to the {name}.") == [expected]
        assert split_steps(manifest, f"{expected} and turn around, {expected}") == [expected, "turn around", expected]


@pytest.mark.parametrize("name", ["shelf 1.1", "🍌"])
def test_a_name_that_a_closed_list_lacks_is_not_taken_for_a_similar_one(name):
    with pytest.raises(GoferError, match="does not know"):
        Instructions(["walk to the shelf 11", "walk to the 🍎"]).steps(f"walk to the {name}")


@pytest.mark.parametrize(
    ("text", "prompts"),
    [
        ("Could you please go to the chair?", ["go to the chair"]),
        ("head over to the lamp, thanks", ["walk to the lamp"]),
        ("go and stand by the plant", ["walk to the plant"]),
        ("please pick up that box", ["pick up the box"]),
        ("do a 180", ["turn around"]),
        ("go to the box and then please pick it up and stop", ["go to the box", "pick up the box"]),
    ],
)
def test_a_compact_policy_accepts_polite_wordings_of_what_it_knows(carry, text, prompts):
    assert split_steps(carry.manifest, text) == prompts


@pytest.mark.parametrize(
    ("text", "suggestion"),
    [
        ("walk to the red chair", "walk to the chair"),
        ("turn left", "turn back"),
        ("grab the box", "pick up the box"),
        ("don't walk to the chair", "stop"),
    ],
)
def test_a_compact_policy_refuses_with_its_nearest_instruction(carry, text, suggestion):
    assert get_refusal(carry.manifest, text) == f"the policy does not know {text!r}: try {suggestion!r}"
