"""Is an answer right? It is if it holds an accepted answer, as whole words, after both are normalised."""

import re
import unicodedata
from dataclasses import replace

from .questions import Question

ARTICLES = {"a", "an", "the"}
NUMBER_NAMES = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen twenty"
)
DIGITS = {name: str(number) for number, name in enumerate(NUMBER_NAMES.split())}
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese: each character is a word
WORD = re.compile(rf"[{UNSPACED}]|(?:(?<![\w)])-)?\d+(?:\.\d+)?|[^\W\d_{UNSPACED}]+(?:\+\+|#)?")


def judge(question: Question, answer: str) -> Question:
    """The question with this answer and its verdict: the file's if it was given on this answer, else ours."""
    stands = question.correct is not None and (
        not question.model_answer or normalise(question.model_answer) == normalise(answer)
    )
    return replace(
        question, model_answer=answer.strip(), correct=question.correct if stands else grade(question, answer)
    )


def grade(question: Question, answer: str) -> bool | None:
    """None if the question has no accepted answer."""
    if not question.answers:
        return None
    said = normalise(answer)
    accepted = [normalise(text) for text in question.answers]
    if not any(text in said for text in accepted):
        return False
    # An answer that lists the choices names the right one too.
    innocent = [*accepted, normalise(question.question)]
    others = [
        choice for choice in map(normalise, question.choices) if not any(choice in text for text in innocent)
    ]
    return not any(choice in said for choice in others)


def normalise(text: str) -> str:
    """Words without case, accents, punctuation or articles, each between spaces: `in` finds whole ones."""
    text = unicodedata.normalize("NFKD", text).casefold().replace("\N{MINUS SIGN}", "-")
    text = "".join(character for character in text if not unicodedata.combining(character))
    text = re.sub(r"(?<=\d),(?=\d{3}(?!\d))", "", text)  # 1,000
    text = re.sub(r"(?<![\d,])(\d+),(\d\d?)(?![\d,])", r"\1.\2", text)  # 3,5
    text = re.sub(r"(?<=\d)\.0+(?!\d)|(?<=\d)(\.\d*[1-9])0+(?!\d)", r"\1", text)  # 51.0, 2.50
    words = [DIGITS.get(word, word) for word in WORD.findall(text)]
    return f" {' '.join([word for word in words if word not in ARTICLES] or words or text.split())} "
