import csv
import io
import json
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from probe.grading import grade, judge
from probe.questions import Question, answers_csv, read_questions

EXPECTED = [
    Question("Who is Zoë, really?", ("a cat", "猫"), set="quiz"),
    Question("What is 2 + 2?", ("4",), context="Count.\nSlowly.", set="quiz"),
]
CSV = 'question,answers,context\n"Who is Zoë, really?",a cat|猫,\nWhat is 2 + 2?,4,"Count.\nSlowly."\n'
JSONL = (
    '{"question": "Who is Zoë, really?", "answers": ["a cat", "猫"]}\n'
    '{"question": "What is 2 + 2?", "answer": 4, "context": "Count.\\nSlowly.", "id": [7]}\n'
)
quick = settings(max_examples=150, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))


def read(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_questions(folder / name)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("quiz.jsonl", JSONL),
        ("quiz.JSONL", "\ufeff\r\n" + JSONL.replace("\n", "\r\n\r\n")),
        ("quiz.csv", CSV),
        ("quiz.csv", "\ufeff" + CSV.replace("\n", "\r\n")),
        ("quiz.csv", "Question,,\n\n" + CSV + ",,\n\n"),
        ("quiz.csv", CSV.replace("question,answers,context", '"Question", Answer ,CONTEXT,notes')),
        ("quiz.csv", CSV.replace("a cat|猫", "\"['a cat', '猫']\"")),
        ("quiz.csv", CSV.replace("a cat|猫", '"[""a cat"", ""\\u732b""]"')),
        ("quiz.csv", CSV.replace(",", ";").replace("ë;", "ë,")),
        ("quiz.tsv", CSV.replace(",", "\t").replace("ë\t", "ë,")),
    ],
)
def test_files_as_people_save_them_read_alike(tmp_path, name, content):
    assert read(tmp_path, name, content) == EXPECTED


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("q.csv", "", "no header row"),
        ("q.csv", "question,answers\n", "no questions"),
        ("q.csv", "prompt,answers\na,b\n", "column called question"),
        ("q.csv", "question,answer,answers\na,b,c\n", "answers twice"),
        ("q.csv", "question,answers\nWho, me?,you\n", "line 2 has more cells"),
        ("q.csv", 'question,answers\n"Who,you\nWhy,so\n', "not valid CSV"),
        ("q.csv", "question,answers\na,b\n,c\n", "line 3 has no question"),
        ("q.csv", "question,correct\na,maybe\n", "line 2: correct is 'maybe'"),
        ("q.csv", "question,answers\na,['b' 7]\n", "looks like a list"),
        ("q.csv", "question\nZoë".encode("cp1252"), "not UTF-8"),
        ("q.jsonl", JSONL[:-9], "line 2 is not JSON"),
        ("q.jsonl", "[" * 100_000, "line 1 is not JSON"),
        ("q.jsonl", '{"question": "a", "answers": ["\\ud83d"]}', "half of a character"),
        ("q.jsonl", '["a"]', "not an object"),
        ("q.jsonl", '{"question": "a", "answers": {"text": "b"}}', "must be text"),
    ],
)
def test_an_unclear_file_is_refused_by_cause(tmp_path, name, content, cause):
    with pytest.raises(ValueError, match=cause):
        read(tmp_path, name, content)


texts = st.text("ab=+-@'\",;|[]\n é1", min_size=1).map(str.strip).filter(bool)
lists = st.lists(texts, max_size=3).map(tuple)


@quick
@given(st.builds(Question, texts, lists, lists, texts, texts, texts, st.none() | st.booleans()))
def test_the_answers_table_reads_back_and_holds_no_formula(tmp_path, question):
    table = answers_csv([question], [0.5])
    assert read(tmp_path, "answers.csv", table) == [question]
    assert not any(cell.startswith(tuple("=+-@")) for row in csv.reader(io.StringIO(table)) for cell in row)


values = st.recursive(
    st.none() | st.booleans() | st.floats() | texts, lambda inner: st.lists(inner, max_size=3)
)
rows = st.dictionaries(st.sampled_from(["question", "answers", "choices", "correct", "set"]), values)


@quick
@given(
    st.tuples(st.just("q.jsonl"), rows.map(json.dumps))
    | st.tuples(st.just("q.csv"), texts.map("question,answers\n".__add__))
    | st.tuples(st.sampled_from(["q.csv", "q.jsonl"]), st.binary())
)
def test_any_file_gives_questions_or_a_value_error(tmp_path, file):
    try:
        questions = read(tmp_path, *file)
    except ValueError as error:
        questions = str(error)
    assert file[0] in questions if isinstance(questions, str) else all(q.question for q in questions)


@pytest.mark.parametrize(
    ("accepted", "answer", "right"),
    [
        ("Padmé Amidala", "She played PADME AMIDALA.", True),
        ("The Hague", "It is in Hague.", True),
        ("one", "There is 1 season.", True),
        ("1000", "About $1,000.00 in all.", True),
        ("3,5", "It is 3.50 m.", True),
        ("北京", "首都是北京。", True),
        ("1914", "It lasted 1914-1918.", True),
        ("1918", "It lasted 1914-1918.", True),
        ("art", "It was Mozart.", False),
        ("5", "It is 5.5.", False),
        ("5", "It is -5.", False),
        ("19", "In 1972.", False),
        ("C++", "It is written in C.", False),
        ("A", "It is a vitamin, D.", False),
        ("A", "A.", True),
        ("Paris", "", False),
    ],
)
def test_grades_by_whole_words(accepted, answer, right):
    assert grade(Question("?", (accepted,)), answer) is right


def test_naming_several_choices_is_not_right():
    question = Question(
        "Does ice or steam float?", ("solid water",), ("solid water", "water", "steam", "iron")
    )
    assert grade(question, "Solid water floats, not steam.")
    assert not grade(question, "Solid water and iron.")


def test_a_verdict_stands_only_for_the_answer_it_was_given_on():
    question = Question("Capital?", ("Paris",), model_answer="The City of Light.", correct=True)
    assert judge(question, "The City of Light").correct is True
    assert judge(question, "Lyon.").correct is False
    assert judge(replace(question, answers=()), "Lyon.").correct is None
