"""Small reaction networks whose distributions are known in closed form."""

import markovdce as md

GENE = md.ReactionNetwork(
    {"make": "-> m @ km", "read": "m -> m + p @ kp", "lose": "m -> @ 1", "clear": "p -> @ g"},
    parameters={"km": 2, "kp": 1.5, "g": 0.8},
)
TELEGRAPH = md.ReactionNetwork(
    {"open": "off -> on @ 0.5", "close": "on -> off @ 1", "make": "on -> on + m @ 4", "lose": "m -> @ 1"},
    start={"off": 1},
)
ENZYME = md.ReactionNetwork(
    {"bind": "E + S -> C @ 1", "unbind": "C -> E + S @ 1", "turn": "C -> E + P @ 0.5"}, start={"E": 2, "S": 6}
)
PREDATION = md.ReactionNetwork(
    {"birth": "A -> 2 A @ k1", "predation": "A + B -> 2 B @ k2", "death": "B -> @ k3"},
    parameters={"k1": 0.1, "k2": 0.05, "k3": 0.05},
    start={"A": 1, "B": 2},
)
