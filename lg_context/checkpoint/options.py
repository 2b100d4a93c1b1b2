"""The checkpointer's options, as its parts read them."""

from dataclasses import dataclass

from lg_context.checkpoint.thread import Thread


@dataclass(frozen=True)
class Options:
    channels: tuple[str, ...] = ("messages",)
    erase_removed: bool = True
    erase_superseded: bool = False
    keep_last: int | None = None
    stock_format: bool = False

    def watched(self, thread: Thread) -> list[str]:
        return [*self.channels, *thread.state.watched]
