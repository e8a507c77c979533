"""The state of a tab, as requests, links, decks and exports all carry it."""

from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
import pydantic_core
from pydantic import Field, NonNegativeInt, PositiveInt

from dagformer.ui.packing import pack, unpack

VERSION = 1

Share = Annotated[float, Field(ge=0, le=1)]
Panel = Literal["continue", "circuit", "attention", "sweep", "loss", "setup", "files"]


class Strict(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False)


class PresetChoice(Strict):
    name: str
    parameters: dict[str, int | float] = {}


class CircuitScores(Strict):
    """What the circuit search measured of the scene's gates."""

    edges: NonNegativeInt
    score: float
    curve: list[tuple[NonNegativeInt, float]]
    unseen: list[tuple[str, float]]  # a line of `unseen`, and the score on it


class RoutingScene(Strict):
    model: str | None = None  # None: whichever is open
    prompt: str | None = None  # None: the example's
    ids: list[NonNegativeInt] | None = None  # stands for `prompt` once a token was appended
    contrast: str = ""
    target: NonNegativeInt | None = None  # None: the intact model's first two choices
    against: NonNegativeInt | None = None
    norm: str = "none"
    gates: str | None = None  # packed [source, target]; None: all on
    heads: dict[NonNegativeInt, Share] = {}  # node: gate, for those under 1
    imported: str | None = None  # the packed matrix that Reset returns to
    cut_under: Share = 0  # the threshold on the imported gates
    remembered: dict[NonNegativeInt, Share] = {}  # cell: the gate that a toggle brings back

    # What is on show.
    edge: tuple[NonNegativeInt, NonNegativeInt] | None = None
    colour: Literal["influence", "gate"] = "influence"
    panel: Panel | None = None
    passage: str = ""
    new_tokens: PositiveInt = 20
    unseen: str = ""
    circuit_edges: PositiveInt = 200
    circuit: CircuitScores | None = None

    # For decks written by hand. Opening a scene turns these into the fields above.
    example: NonNegativeInt = 0
    preset: PresetChoice | None = None
    cut: str = ""


class Remote(Strict):
    model: str
    answer: str
    finished: bool


class Turn(Strict):
    question: str
    answer: str = ""
    thought: str = ""
    confidence: Share | None = None
    finished: bool = False
    tokens: list[tuple[str, Share, bool]] = []  # text, confidence so far, is it thought
    remote: Remote | None = None


class ChatScene(Strict):
    model: str | None = None
    turns: list[Turn] = []
    threshold: Share | None = None  # None: the probe's own
    temperature: Annotated[float, Field(ge=0, le=2)] = 0
    thinking: bool = False
    tint: bool = False


class Versioned(Strict):
    version: Literal[1] = 1

    @pydantic.model_validator(mode="before")
    @classmethod
    def _not_newer(cls, data: Any) -> Any:
        version = data.get("version") if isinstance(data, dict) else None
        if isinstance(version, int) and version > VERSION:
            raise ValueError(f"it has format version {version}, and this DAGFormer Lab reads up to {VERSION}")
        return data

    def dump(self) -> dict[str, Any]:
        return {"version": VERSION, **self.model_dump(mode="json", exclude_defaults=True)}


class Scene(Versioned):
    title: str = ""
    note: str = ""
    routing: RoutingScene | None = None
    chat: ChatScene | None = None

    @pydantic.model_validator(mode="after")
    def _one_tab(self) -> Self:
        if (self.routing is None) == (self.chat is None):
            raise ValueError('a scene holds either "routing" or "chat"')
        return self

    def to_link(self) -> str:
        return pack(pydantic_core.to_json(self.dump()))

    @classmethod
    def from_link(cls, text: str, max_bytes: int) -> "Scene":
        try:
            return cls.model_validate_json(unpack(text, max_bytes))
        except ValueError as error:
            raise ValueError(f"This link cannot be opened: {explain(error)}.") from error


class Deck(Versioned):
    title: str = ""
    scenes: list[Scene]

    def models(self) -> set[str]:
        states = [scene.routing or scene.chat for scene in self.scenes]
        return {state.model for state in states if state and state.model}


def read_saved(data: bytes, name: str) -> Deck | Scene:
    try:
        content = pydantic_core.from_json(data.decode("utf-8-sig"))
        is_scene = isinstance(content, dict) and ("routing" in content or "chat" in content)
        return (Scene if is_scene else Deck).model_validate(content)
    except UnicodeDecodeError as error:
        raise ValueError(f"{name} is not UTF-8 text. Save it as UTF-8.") from error
    except ValueError as error:
        raise ValueError(f"{name} is not a deck or a scene: {explain(error)}.") from error


@cache
def shipped_decks() -> dict[str, Deck]:
    files = sorted(Path(__file__).with_name("decks").glob("*.json"))
    return {file.stem: Deck.model_validate_json(file.read_bytes()) for file in files}


def open_deck(name_or_path: str, max_bytes: int) -> Deck:
    path = Path(name_or_path)
    if not path.is_file():
        if name_or_path not in shipped_decks():
            raise ValueError(f"{path} is neither a file nor a shipped deck ({', '.join(shipped_decks())}).")
        return shipped_decks()[name_or_path]
    if path.stat().st_size > max_bytes:
        raise ValueError(f"{path.name} is over the limit of {max_bytes:,} bytes.")
    saved = read_saved(path.read_bytes(), path.name)
    return saved if isinstance(saved, Deck) else Deck(title=saved.title, scenes=[saved])


def explain(error: ValueError) -> str:
    """Pydantic's first complaint, as one line; any other error as it is."""
    if not isinstance(error, pydantic.ValidationError):
        return str(error)
    first = error.errors()[0]
    place = ".".join(map(str, first["loc"]))
    problem = first["msg"].removeprefix("Value error, ")
    return f"{place}: {problem}" if place else problem
