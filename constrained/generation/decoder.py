"""The loop: draft, run the model once over the draft, and keep the tokens that the model would have picked."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from ..device.table import MaskTable
from ..errors import ConstrainedError
from ..tokens.masks import Mask
from ..tokens.matcher import Matcher
from ..tokens.verify import verify_drafts
from .runner import Runner
from .sampling import Sampler

# On a CPU a pass over three tokens or twenty takes nearly three times as long as a pass over one.
_FEWEST_ON_CPU = 3


def stands(drafted: int, picked: int) -> bool:
    """The acceptance rule."""
    return drafted == picked


class Decoder:
    """`tokens` is the prompt and then the reply. `helper` is the draft model."""

    def __init__(
        self,
        runner: Runner,
        matcher: Matcher,
        sampler: Sampler,
        prompt: list[int],
        grammar_drafts: int,
        helper: Runner | None = None,
        model_drafts: int = 0,
    ) -> None:
        self.runner = runner
        self.matcher = matcher
        self.tokens = list(prompt)
        self.drafted = self.accepted = 0
        self._sampler = sampler
        self._helper = helper
        self._grammar_drafts = grammar_drafts
        self._model_drafts = model_drafts
        self._table = MaskTable.for_rows(
            1 + max(grammar_drafts, model_drafts), runner.width, runner.model.device
        )
        self._has_missed = False  # whether the last pass took none of the grammar's draft

    @torch.inference_mode()
    def step(self, room: int) -> list[int]:
        """One pass of the model. It gives one token or more, and `room` at most."""
        runner, tokens, start = self.runner, self.tokens, len(self.tokens)
        room = room - 1 if runner.can_draft else 0
        guessed = self._guess(min(room, self._grammar_drafts))
        draft = guessed or self._ask_helper(min(room, self._model_drafts))
        runner.prepare(len(draft))
        logits = runner.logits(tokens + draft, len(draft) + 1)
        logits = self._masked(logits, verify_drafts([self.matcher], [draft]).masks)
        for row, drafted in zip(logits, [*draft, None], strict=True):
            token = self._sampler.pick(row, tokens)
            is_kept = drafted is not None and stands(drafted, token)
            self._take(drafted if drafted is not None and is_kept else token)
            self.accepted += is_kept
            if not is_kept or self.matcher.is_terminated:
                break
        self.drafted += len(draft)
        self._has_missed = bool(guessed) and len(tokens) == start + 1
        runner.keep(len(tokens) - 1)
        if self._helper and draft and not guessed:
            self._helper.keep(len(tokens) - 1)
        return tokens[start:]

    def _take(self, token: int) -> None:
        if not self.matcher.accept_token(token):
            raise ConstrainedError("the model gives no allowed token a score: its logits are not finite")
        self._sampler.settle(len(self.tokens))
        self.tokens.append(token)

    def _masked(self, logits: torch.Tensor, masks: Sequence[Mask]) -> torch.Tensor:
        """Models of one family pad their vocabulary to different widths."""
        logits = logits.to(self._table.device)
        if spare := self.runner.width - logits.shape[1]:
            logits = torch.nn.functional.pad(logits, (0, spare), value=-torch.inf)
        self._table.upload(masks)
        self._table.apply(logits)
        return logits

    def _guess(self, count: int) -> list[int]:
        if self._has_missed and self._helper:
            return []
        draft = self.matcher.propose(count)
        is_dear = self._table.device.type == "cpu" and self.runner.passes  # Beside the prompt it is free.
        return [] if is_dear and len(draft) < min(_FEWEST_ON_CPU, count) else draft

    def _ask_helper(self, count: int) -> list[int]:
        helper, matcher, draft = self._helper, self.matcher, list[int]()
        if helper is None or count < 1 or len(self.tokens) + count > helper.context:
            return []
        helper.prepare(0)  # It goes back over whole passes only.
        while len(draft) < count and not matcher.is_terminated:
            tokens = self.tokens + draft
            token = self._sampler.pick(self._masked(helper.logits(tokens, 1), [matcher.mask()])[0], tokens)
            if not matcher.accept_token(token):
                break
            draft.append(token)
        matcher.rollback(len(draft))
        return draft
