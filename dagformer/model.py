"""DAGFormer: a stock model whose heads each read their own gated sum of the heads before them."""

import hashlib
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from . import matrix_files
from .architectures import family_of
from .cache import Cache
from .forward import Pass
from .graph import Gates, Graph
from .loading import load
from .matrix_files import MAX_BYTES, MatrixFile
from .norms import InputNorm, NormWeights
from .ops import precise
from .presets import PRESETS
from .prompt import Prompt
from .tables import Listed
from .tokens import Token, Tokens
from .wiring import Wiring


class DAGFormer(nn.Module):
    """Wraps a transformers model without copying it. Matrices are [N, N], source by target, on the CPU."""

    def __init__(
        self,
        hf_model: Any,
        input_norm: str = "none",
        *,
        tokenizer: Any = None,
        norm_weights: NormWeights | None = None,
        max_tokens: int = 1024,
        max_new_tokens: int = 1024,
        cache_bytes: int = 384 * 2**20,
    ) -> None:
        super().__init__()
        config = hf_model.config
        family = family_of(config.model_type)
        if hf_model.get_output_embeddings() is None:
            raise ValueError(f"{type(hf_model).__name__} has no output layer. Use AutoModelForCausalLM.")
        self.stock, self.tokenizer, self.architecture = hf_model, tokenizer, family(hf_model)
        self.graph = graph = Graph(config.num_hidden_layers, config.num_attention_heads)
        self.n_layers, self.n_heads, self.n_nodes = graph.n_layers, graph.n_heads, graph.n_nodes
        self.max_tokens, self.max_new_tokens = min(max_tokens, config.max_position_embeddings), max_new_tokens
        self.tokens = Tokens(tokenizer, config.vocab_size, self.architecture.leading_token(), self.max_tokens)
        self.cache = Cache(cache_bytes)
        self.input_norm = InputNorm(input_norm, self.n_nodes, config.hidden_size)
        self.input_norm.to(self.device, torch.promote_types(hf_model.dtype, torch.float32))
        if norm_weights is not None:
            self.input_norm.load(norm_weights)

    @classmethod
    def from_pretrained(
        cls,
        name_or_folder: str | os.PathLike,
        *,
        device: str | torch.device = "cpu",
        dtype: torch.dtype = torch.float32,
        revision: str | None = None,
        **settings: Any,
    ) -> Self:
        """Open a hub model or a folder. `settings` go to the constructor, such as input_norm=."""
        stock, tokenizer = load(name_or_folder, revision, device, dtype)
        model = cls(stock, tokenizer=tokenizer, **settings)
        model.architecture.lay_out()
        return model

    def with_norm(self, name: str, norm_weights: NormWeights | None = None) -> Self:
        """This model under another input norm, sharing its weights and its cache."""
        limits = {"max_tokens": self.max_tokens, "max_new_tokens": self.max_new_tokens}
        other = type(self)(self.stock, name, tokenizer=self.tokenizer, norm_weights=norm_weights, **limits)
        other.cache, other.tokens = self.cache, self.tokens
        return other

    @property
    def device(self) -> torch.device:
        return self.stock.device

    @property
    def input_norm_name(self) -> str:
        return self.input_norm.name

    # Running

    def forward(
        self, ids: Tensor, A: Gates, attention_mask: Tensor | None = None, heads: Gates | None = None
    ) -> Tensor:
        """ids [batch, seq] and A [N, N] or [batch, N, N], to logits [batch, seq, vocab]."""
        return torch.cat(list(self._logits(*self._batch(ids, attention_mask), A, heads)), 1)

    def nll(
        self,
        ids: Tensor,
        A: Gates,
        attention_mask: Tensor | None = None,
        reduction: Literal["mean", "sum", "none"] = "mean",
        heads: Gates | None = None,
    ) -> Tensor:
        """The next-token loss. Unreduced it is [batch, seq − 1]: position t on token t + 1, 0 on padding."""
        if reduction not in ("mean", "sum", "none"):
            raise ValueError(f"reduction must be mean, sum or none, not {reduction!r}.")
        ids, real = self._batch(ids, attention_mask)
        scored = real[:, 1:] & real[:, :-1]
        if not scored.any():
            raise ValueError("The loss needs at least two tokens in a row.")
        pieces, start = [], 1
        for logits in self._logits(ids[:, :-1], real[:, :-1], A, heads):
            labels = ids[:, start : start + logits.shape[1]]
            loss = F.cross_entropy(precise(logits).flatten(0, 1), labels.flatten(), reduction="none")
            pieces.append(loss.view(labels.shape))
            start += logits.shape[1]
        losses = torch.cat(pieces, 1).where(scored, 0)
        if reduction == "none":
            return losses
        return losses.sum() / scored.sum() if reduction == "mean" else losses.sum()

    def prompt(
        self, text_or_ids: str | Sequence[int] | Tensor, contrast: str | Sequence[int] | Tensor | None = None
    ) -> Prompt:
        """One prompt to edit. Making it runs nothing, and its results are cached on the model."""
        return Prompt(self, text_or_ids, contrast)

    def start_pass(self, A: Gates, heads: Gates | None, real: Tensor | None = None) -> Pass:
        """A pass over a batch whose real tokens are `real`, or else to the next token of one prompt."""
        like, batch = self.stock.get_input_embeddings().weight, 1 if real is None else len(real)
        wiring = Wiring(self.graph, A, heads, self.input_norm_name, like, batch)
        return Pass(self.architecture, self.input_norm, wiring, real, next_only=real is None)

    @torch.no_grad()
    def fingerprint(self) -> str:
        """Changes whenever the weights do, at the cost of a glance at each of them."""
        weights = list(self.stock.parameters())
        # An in-place change raises a tensor's version, and replacing or moving it changes its address.
        identity = hash(tuple((weight.data_ptr(), weight._version) for weight in weights))
        # Fused optimizers and `.data` do neither, so look at a few values of each, and at the whole norm.
        samples = [weight.as_strided((8,), (weight.numel() // 8,)) for weight in weights]
        values = precise(torch.cat([*samples, *self.input_norm.parameters()])).cpu().numpy()
        return f"{identity} {self.input_norm_name} {hashlib.sha256(values.data).hexdigest()}"

    def _batch(self, ids: Tensor, attention_mask: Tensor | None) -> tuple[Tensor, Tensor]:
        ids = self.tokens.check(ids, ("batch", "seq")).to(self.device)
        mask = (
            torch.ones_like(ids)
            if attention_mask is None
            else torch.as_tensor(attention_mask).to(self.device)
        )
        if mask.shape != ids.shape or ((mask != 0) & (mask != 1)).any():
            raise ValueError(f"attention_mask must be zeros and ones shaped like the ids, {list(ids.shape)}.")
        return ids, mask.bool()

    def _logits(self, ids: Tensor, real: Tensor, A: Gates, heads: Gates | None) -> Iterator[Tensor]:
        return map(self.architecture.logits, self.start_pass(A, heads, real).streams(ids))

    # Matrices

    def all_edges(self) -> Tensor:
        return torch.from_numpy(self.graph.is_edge).float()

    def edges(self, text: str) -> Tensor:
        """1 on the edges named, as in "8.6 -> 9.9, 7.* -> 10.0"."""
        return self.graph.parse_edges(text)

    def preset(self, name: str, **parameters: float) -> Tensor:
        if name not in PRESETS:
            raise ValueError(f"There is no preset {name!r}. Choose from {', '.join(PRESETS)}.")
        return PRESETS[name].matrix(self.graph, **parameters)

    def read_matrix(
        self, path: str | os.PathLike, listed: Listed = None, max_bytes: int = MAX_BYTES
    ) -> Tensor:
        """A matrix from a file. `listed` says whether edges without a gate column are "kept" or "cut"."""
        file = self.read_matrix_file(path, listed, max_bytes)
        if file.ignored:
            warnings.warn(f"Ignored {file.ignored:,} non-zero cells that are not edges.", stacklevel=2)
        return file.matrix

    def read_matrix_file(
        self, path: str | os.PathLike, listed: Listed = None, max_bytes: int = MAX_BYTES
    ) -> MatrixFile:
        """As `read_matrix`, with all else that the file holds."""
        return matrix_files.read(self.graph, self.architecture.model_type, path, listed, max_bytes)

    def write_matrix(
        self,
        path: str | os.PathLike,
        A: Gates,
        heads: Gates | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> None:
        """Save as .safetensors (everything), .csv (edges and head gates) or .npy (the matrix alone)."""
        matrix_files.write(self.graph, self.architecture.model_type, path, A, heads, metadata)

    # Tokens

    def encode(self, text: str) -> list[int]:
        """A prompt's ids, with the family's leading token."""
        return self.tokens.encode(text)

    def decode(self, ids: Iterable[int]) -> str:
        r"""The tokens' text, joined. Part of a character shows as its bytes, such as \xe4."""
        return self.tokens.decode(ids)

    def token_id(self, token: Token) -> int:
        """The id of one token. Text is taken literally: "Mary" is not " Mary"."""
        return self.tokens.id(token)

    def token_text(self, token: int) -> str:
        return self.tokens.decode([token])
