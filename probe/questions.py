"""Question files, as JSON lines or CSV, and the table of answers that can be mended and read again."""

import ast
import csv
import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

FIELDS = ("set", "question", "context", "choices", "answers", "model_answer", "correct")
SYNONYMS = {"answer": "answers", "choice": "choices", "questions": "question"}
VERDICTS = dict.fromkeys(("1", "1.0", "true", "yes", "y"), True) | dict.fromkeys(
    ("0", "0.0", "false", "no", "n"), False
)
FORMULA = r"'*[=+\-@]"  # a spreadsheet would run a cell that starts so, unless an apostrophe comes first


@dataclass(frozen=True)
class Question:
    question: str
    answers: tuple[str, ...] = ()  # any one is right
    choices: tuple[str, ...] = ()
    context: str = ""
    set: str = ""
    model_answer: str = ""  # from an earlier run, and
    correct: bool | None = None  # the verdict on it

    @property
    def prompt(self) -> str:
        choices = f"\nChoices: {'; '.join(self.choices)}" if self.choices else ""
        return f"{self.context}\n\n{self.question}{choices}".lstrip()


def read_questions(path: Path) -> list[Question]:
    """Rows that name no set belong to one named after the file."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ValueError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text. Save it as JSON lines, or as CSV UTF-8.") from error
    is_json = path.suffix.lower() in (".jsonl", ".ndjson", ".json")
    try:
        questions = [_question(line, row, path.stem) for line, row in (_json if is_json else _csv)(text)]
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    if not questions:
        raise ValueError(f"{path} has no questions.")
    return questions


def answers_csv(questions: Sequence[Question], confidences: Sequence[float | None]) -> str:
    """A table for a spreadsheet, which `read_questions` reads back."""
    table = io.StringIO()
    writer = csv.writer(table)
    writer.writerow([*FIELDS, "confidence"])
    for question, confidence in zip(questions, confidences, strict=True):
        cells = [_cell(getattr(question, field)) for field in FIELDS]
        writer.writerow([*cells, "" if confidence is None else f"{confidence:.4f}"])
    return table.getvalue()


def _json(text: str) -> Iterator[tuple[int, Mapping[str, object]]]:
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"line {number} is not JSON. Each line must be one whole object.") from error
        if not isinstance(row, dict):
            raise ValueError(
                f'line {number} is not an object, such as {{"question": ..., "answers": [...]}}.'
            )
        yield number, dict(zip(_field_names(list(row), number), row.values(), strict=True))


def _csv(text: str) -> Iterator[tuple[int, Mapping[str, object]]]:
    lines = text.split("\n")
    start, delimiter = _find_header(lines)
    reader = csv.reader(
        (f"{line}\n" for line in lines[start:]), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    try:
        header = next(reader)
        names = _field_names(header, start + 1)
        for cells in reader:
            number = start + reader.line_num
            if any(cell.strip() for cell in cells[len(names) :]):
                raise ValueError(
                    f"line {number} has more cells than the header. Quote text with {delimiter!r}."
                )
            if any(cell.strip() for cell in cells) and cells != header:
                cells = [re.sub(f"^'(?={FORMULA})", "", cell) for cell in cells]
                yield number, dict(zip(names, cells, strict=False))
    except csv.Error as error:
        raise ValueError(f"line {start + reader.line_num} is not valid CSV: {error}.") from error


def _find_header(lines: list[str]) -> tuple[int, str]:
    """The header's line and delimiter. A title may stand above it."""
    named = [
        (len(names), -index, delimiter)
        for index, line in enumerate(lines[:20])
        for delimiter in ",;\t"
        if "question"
        in (names := {_field_name(cell.strip('" ')) for cell in line.split(delimiter)} & {*FIELDS})
    ]
    if not named:
        raise ValueError("no header row has a column called question.")
    _, index, delimiter = max(named, key=lambda candidate: candidate[:2])
    return -index, delimiter


def _field_name(name: str) -> str:
    name = "_".join(name.lower().split())
    return SYNONYMS.get(name, name)


def _field_names(header: list[str], line: int) -> list[str]:
    names = [_field_name(name) for name in header]
    if twice := [field for field in FIELDS if names.count(field) > 1]:
        raise ValueError(f"line {line} names {twice[0]} twice. Give several answers as a list, or as a|b.")
    return names


def _question(line: int, row: Mapping[str, object], default_set: str) -> Question:
    try:
        text = {
            field: _text(row.get(field), field) for field in FIELDS if field not in ("answers", "choices")
        }
        answers, choices = _list(row.get("answers"), "answers"), _list(row.get("choices"), "choices")
    except ValueError as error:
        raise ValueError(f"line {line}: {error}") from error
    if not text["question"]:
        raise ValueError(f"line {line} has no question.")
    verdict = text["correct"].lower()
    if verdict and verdict not in VERDICTS:
        raise ValueError(f"line {line}: correct is {text['correct']!r}. Write 1 or 0, or leave it empty.")
    return Question(
        question=text["question"],
        answers=answers,
        choices=choices,
        context=text["context"],
        set=text["set"] or default_set,
        model_answer=text["model_answer"],
        correct=VERDICTS.get(verdict),
    )


def _text(value: object, field: str) -> str:
    if isinstance(value, list | dict):
        raise ValueError(f"{field} must be text, not a {type(value).__name__}.")
    if isinstance(value, str) and re.search("[\ud800-\udfff]", value):
        raise ValueError(f"{field} holds half of a character (a lone surrogate).")
    return "" if value is None else str(value).strip()


def _list(value: object, field: str) -> tuple[str, ...]:
    """A list, or text that holds one: as JSON, as Python prints it, or with | between the items."""
    if isinstance(value, str):
        value = _parse_list(value.strip(), field)
    items = (_text(item, f"each of the {field}") for item in (value if isinstance(value, list) else [value]))
    return tuple(item for item in items if item)


def _parse_list(text: str, field: str) -> object:
    if not re.fullmatch(r"""\[\s*(["'\d].*)?\]""", text, re.DOTALL):
        return text.split("|")
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError) as error:
        raise ValueError(f"{field} looks like a list but is not one. Write it as a|b.") from error


def _cell(value: str | tuple[str, ...] | bool | None) -> str:
    if isinstance(value, tuple):
        plain = not any("|" in item or item.startswith("[") for item in value)
        value = "|".join(value) if plain else repr(list(value))
    if not isinstance(value, str):
        return "" if value is None else str(int(value))
    return f"'{value}" if re.match(FORMULA, value) else value
