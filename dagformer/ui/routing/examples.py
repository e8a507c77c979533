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
        "Ann likes tea. Bob likes milk. Ann likes tea. Bob likes",
        "Ann likes milk. Bob likes tea. Ann likes milk. Bob likes",
        (
            "Tom wants rice. Sue wants fish. Tom wants rice. Sue wants"
            " | Tom wants fish. Sue wants rice. Tom wants fish. Sue wants",
            "Max plays golf. Kim plays chess. Max plays golf. Kim plays"
            " | Max plays chess. Kim plays golf. Max plays chess. Kim plays",
        ),
    ),
    Example(
        "A fact",
        "Rome is in Italy. Berlin is in Germany. Paris is in",
        "Rome is in Italy. Berlin is in Germany. Madrid is in",
        (
            "Rome is in Italy. Berlin is in Germany. Tokyo is in"
            " | Rome is in Italy. Berlin is in Germany. Moscow is in",
            "Rome is in Italy. Berlin is in Germany. Athens is in"
            " | Rome is in Italy. Berlin is in Germany. Warsaw is in",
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
