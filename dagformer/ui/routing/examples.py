"""Prompts to start from. Their answers are whatever the loaded model says."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Example:
    title: str
    prompt: str
    contrast: str  # the same task with another answer
    unseen: tuple[str, ...]  # more of the task, as "prompt | contrast", to test a circuit on


EXAMPLES = [
    Example(
        "A name to recall",
        "When Mary and John went to the store, John gave a drink to",
        "When Mary and John went to the store, Mary gave a drink to",
        (
            "When Anna and Tom went to the park, Tom gave a ball to"
            " | When Anna and Tom went to the park, Anna gave a ball to",
            "After Paul and Kate got to the office, Kate handed a book to"
            " | After Paul and Kate got to the office, Paul handed a book to",
            "When David and Sarah went to the beach, David gave a towel to"
            " | When David and Sarah went to the beach, Sarah gave a towel to",
        ),
    ),
    Example(
        "A repeated phrase",
        "The password is purple monkey dishes. Again, the password is purple monkey",
        "The password is purple monkey pants. Again, the password is purple monkey",
        (
            "The password is green tiger windows. Again, the password is green tiger"
            " | The password is green tiger apples. Again, the password is green tiger",
            "The code is silver river horses. Again, the code is silver river"
            " | The code is silver river candles. Again, the code is silver river",
        ),
    ),
    Example(
        "A fact",
        "The capital of Italy is Rome. The capital of France is",
        "The capital of Italy is Rome. The capital of Spain is",
        (
            "The capital of Italy is Rome. The capital of Japan is"
            " | The capital of Italy is Rome. The capital of Russia is",
            "The capital of Italy is Rome. The capital of Germany is"
            " | The capital of Italy is Rome. The capital of Greece is",
        ),
    ),
    Example(
        "Agreement",
        "The keys to the old cabinet",
        "The key to the old cabinet",
        (
            "The roads to the small village | The road to the small village",
            "The answers to the hard question | The answer to the hard question",
        ),
    ),
    Example(
        "Counting on",
        "Monday, Tuesday, Wednesday,",
        "Tuesday, Wednesday, Thursday,",
        ("January, February, March, | February, March, April,", "one, two, three, | two, three, four,"),
    ),
]
