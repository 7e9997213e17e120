"""What a model needs in order to run by its name alone, read from its files and from this machine."""

from dataclasses import dataclass, field

from headrace.workers.engines.chat_format import ChatFormat


@dataclass
class ModelProfile:
    """`options` are the vLLM options that were picked, and `notes` say what was picked in a phrase for each subject."""

    options: dict[str, object] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    chat: ChatFormat = field(default_factory=ChatFormat)

    def add(self, options: dict[str, object], notes: dict[str, str]) -> None:
        self.options |= options
        self.notes |= notes

    def add_chat(self, chat: ChatFormat) -> None:
        self.chat = chat
        if chat.reasoning_parser:
            self.notes["thinking"] = f"{chat.thinking_in_words()}, read by the parser {chat.reasoning_parser}"
        if chat.tool_parser:
            self.notes["tool calls"] = f"read by the parser {chat.tool_parser}"
        if chat.writes_date:
            self.notes["date"] = "its prompts have the date of their job"
