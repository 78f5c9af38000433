"""Names against which a query is contrasted. They do not limit what can be asked for."""

# ruff: noqa: SIM905 (a list literal would take a line for each name)
STRUCTURE_NAMES = (
    "wall, floor, ceiling, door, doorway, window, curtain, rug, picture, mirror, column, staircase, radiator, shadow, "
    "robot arm, kitchen counter, power socket, light switch"
).split(", ")
"""Training rooms contain these without labels, so they are never used as training queries."""

OBJECT_NAMES = (
    "sofa, couch, armchair, chair, office chair, stool, bench, ottoman, bed, crib, cushion, blanket, table, "
    "dining table, coffee table, side table, desk, nightstand, cabinet, cupboard, sideboard, chest of drawers, "
    "wardrobe, shelf, bookcase, lamp, floor lamp, plant, potted plant, vase, flowers, television, computer monitor, "
    "laptop, keyboard, printer, loudspeaker, telephone, remote control, clock, fan, fireplace, piano, guitar, "
    "refrigerator, oven, stove, microwave, dishwasher, washing machine, sink, toilet, bathtub, towel, toaster, kettle, "
    "coffee machine, pan, plate, bowl, mug, cup, glass, bottle, can, jug, carton, apple, banana, orange, fruit, "
    "trash can, bin, basket, bucket, box, cardboard box, suitcase, backpack, handbag, shoe, coat, umbrella, book, "
    "candle, toy, teddy bear, ball, bicycle, ladder, vacuum cleaner, fire extinguisher, toolbox, whiteboard, "
    "treadmill, statue, trolley, person, dog, cat"
).split(", ")

CONTRAST_NAMES = OBJECT_NAMES + STRUCTURE_NAMES
