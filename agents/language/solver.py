"""A language model that solves a research challenge, with the tools that it is lent."""

import json
import re
from collections.abc import Sequence
from typing import Any

from pydantic import NonNegativeInt, PositiveInt, validate_call

from boxlab import Agent, Briefing
from boxlab.core.agent import FINISHED, Question
from boxlab.core.chat import Chat, ContextOverflow, Message, Reply, Tool, ToolCall
from boxlab.core.space import Observation
from boxlab.errors import Unsupported
from boxlab.llm.replies import read_json
from boxlab.suites.challenges.asking import SUBMIT, ChallengeQuestion
from boxlab.suites.challenges.source import code_in, defines_answer
from boxlab.suites.challenges.tools import clipped
from boxlab.text import code_blocks, fenced

from .conversation import PROMPTS

_KEPT_OF_OLD_TURNS = (4000, 1000, 200)  # characters, after each overflow of the context


def takes_plain_text(tool: Tool) -> bool:
    return [schema.get("type") for schema in tool.parameters.values()] == ["string"]


def written_calls(text: str, tools: Sequence[Tool]) -> list[ToolCall]:
    """Tags named after a tool or `tool_call`, or else a reply or a block that is one JSON call."""
    by_name = {tool.name: tool for tool in tools}
    names = "|".join(map(re.escape, ["tool_call", *by_name]))
    calls, opened = [], None
    for tag in re.finditer(rf"<(/?)({names})>", text):
        if not tag[1]:
            opened = tag  # an earlier opening only mentioned the tag
        elif opened and opened[2] == tag[2]:
            calls.append(_tagged(by_name.get(tag[2]), text[opened.end() : tag.start()]))
            opened = None
    if opened and not calls and text[opened.end() :].startswith(("\n", "{")):
        calls.append(_tagged(by_name.get(opened[2]), text[opened.end() :]))
    if calls:
        return calls
    bare = (_from_json(piece) for piece in (text, *(block.code for block in code_blocks(text))))
    return [call for call in bare if call.name in by_name]


def _tagged(tool: Tool | None, body: str) -> ToolCall:
    if (blocks := code_blocks(body)) and not body[: blocks[0].span.start].strip():
        body = "\n".join(block.code for block in blocks)
    if tool is None:
        return _from_json(body)
    arguments = read_json(body)
    is_named = isinstance(arguments, dict) and set(arguments) == set(tool.parameters)
    if takes_plain_text(tool) and not is_named:
        plain = body.strip("\n") if "\n" in body.strip() else body.strip()
        arguments = dict.fromkeys(tool.parameters, plain)
    return ToolCall("", tool.name, arguments)


def _from_json(text: str) -> ToolCall:
    """A call that cannot be read has no name."""
    call = read_json(text)
    if not isinstance(call, dict) or not isinstance(name := call.get("name"), str):
        return ToolCall("", "", text)
    arguments = call.get("arguments", call.get("parameters", {}))
    return ToolCall("", name, read_json(arguments) if isinstance(arguments, str) else arguments)


class ChallengeSolver(Agent):
    """A language model that solves research challenges. There, `agents=llm` means this one."""

    @validate_call(config={"arbitrary_types_allowed": True})
    def __init__(
        self, chat: Chat, *, reminders: NonNegativeInt = 3, max_turns: PositiveInt = 40
    ) -> None:
        self._chat, self._reminders, self._max_turns = chat, reminders, max_turns

    def begin(self, briefing: Briefing) -> None:
        if briefing.facts.get("kind") != "challenge" or briefing.toolbox is None:
            raise Unsupported("This agent solves challenges: use envs=critpt or critptnocode.")
        super().begin(briefing)
        self._toolbox, tools = briefing.toolbox, briefing.toolbox.tools
        raw = [tool.name for tool in tools if takes_plain_text(tool)]
        system = PROMPTS("solver_system", briefing=briefing.text, tools=tools, raw=raw)
        self._messages: list[Message] = [{"role": "system", "content": system}]
        self._working: set[int] = set()  # the places of replies and results, which may be cut

    def propose(self, observations: Sequence[Observation], correction: str | None) -> object:
        return FINISHED

    def answer(
        self, observations: Sequence[Observation], questions: Sequence[Question]
    ) -> list[str | None]:
        return [self._solve(q) if isinstance(q, ChallengeQuestion) else None for q in questions]

    def _solve(self, question: ChallengeQuestion) -> str | None:
        if question.afresh:
            self._rewind(1)
        self._code: str | None = None  # the last that was offered, accepted or not
        template = fenced(question.template)
        if question.template_first:
            self._tell(PROMPTS("solver_template", statement=question.statement, template=template))
            self._work("solve", wants_code=True, may_work=True)
            self._close_turn()
            return self._code
        self._tell(PROMPTS("solver_statement", statement=question.statement))
        self._work("solve", wants_code=False, may_work=True)
        self._close_turn()
        solved = len(self._messages)
        self._tell(PROMPTS("solver_template", statement="", template=template))
        self._work("format", wants_code=True, may_work=False)
        self._rewind(solved)
        return self._code

    def _work(self, purpose: str, *, wants_code: bool, may_work: bool) -> None:
        """Until an answer is accepted or, where no code is wanted, the model stops working."""
        reminders, turns = self._reminders, self._max_turns if may_work else 0
        while True:
            reply = self._ask(purpose)
            calls = reply.tool_calls or written_calls(reply.text, self._toolbox.tools)
            fault = None
            if reply.truncated:  # its text may be unfinished reasoning, and its code half a number
                self._return_results(reply, ["It was cut off, and not run."] * len(calls), calls)
            elif calls:
                results, is_done = self._use_all(calls, wants_code, may_work=turns > 0)
                self._return_results(reply, results, calls)
                if is_done:
                    return
                if turns > 0 and any(call.name != SUBMIT for call in calls):
                    turns -= 1
                    if not turns:
                        self.briefing.warn("The model used all its turns: see agents.max_turns.")
                        self._remind(wants_code)
                    continue
            elif defines_answer(reply.text) or (wants_code and code_in(reply.text)):
                fault, is_done = self._submit({"code": code_in(reply.text)}, wants_code)
                if is_done:
                    return
            elif reply.text and not wants_code:
                return
            if not reminders:
                return
            reminders -= 1
            self._remind(wants_code, reply.truncated, fault)

    def _use_all(
        self, calls: Sequence[ToolCall], wants_code: bool, may_work: bool
    ) -> tuple[list[str], bool]:
        results, is_done, has_worked = [], False, False
        for call in calls:
            if call.name == SUBMIT and has_worked:
                result = "Not taken. Read the results of your other calls first."
            elif call.name == SUBMIT:
                result, is_done = self._submit(call.arguments, wants_code)
            elif not may_work or is_done:
                result = "This tool is no longer available."
            elif not call.name:
                result = "That call is not a JSON object with a name and arguments."
            else:
                result, has_worked = _as_text(self._toolbox.use(call.name, call.arguments)[0]), True
            results.append(result)
        return results, is_done

    def _submit(self, arguments: object, wants_code: bool) -> tuple[str, bool]:
        """Code from before the template was shown is kept only in case no other comes."""
        if isinstance(arguments, dict) and isinstance(code := arguments.get("code"), str):
            self._code = code if defines_answer(code) or self._code is None else self._code
        if not wants_code:
            return "Noted. The template comes next.", True
        result = self._toolbox.use(SUBMIT, arguments)
        return _as_text(result.value), result.ok

    def _return_results(self, reply: Reply, results: list[str], calls: Sequence[ToolCall]) -> None:
        if reply.tool_calls:
            for call, result in zip(calls, results, strict=True):
                self._note(call.result(result))
        elif calls:
            named = zip((call.name for call in calls), results, strict=True)
            self._note({"role": "user", "content": PROMPTS("solver_results", results=named)})

    def _remind(self, wants_code: bool, truncated: bool = False, fault: str | None = None) -> None:
        self._tell(
            PROMPTS("solver_reminder", truncated=truncated, fault=fault, wants_code=wants_code)
        )

    def _tell(self, text: str) -> None:
        """Some chat templates refuse two user messages in a row."""
        if self._messages[-1]["role"] == "user":
            text = f"{self._messages.pop()['content']}\n\n{text}"
            self._working.discard(len(self._messages))
        self._messages.append({"role": "user", "content": text})

    def _close_turn(self) -> None:
        """Others refuse a user message straight after a tool's."""
        if self._messages[-1]["role"] != "assistant":
            self._messages.append({"role": "assistant", "content": "That is my answer."})

    def _note(self, message: Message) -> None:
        self._working.add(len(self._messages))
        self._messages.append(message)

    def _rewind(self, length: int) -> None:
        del self._messages[length:]
        self._working = {place for place in self._working if place < length}

    def _ask(self, purpose: str) -> Reply:
        """The tools are always declared: some providers want that of a history that used any."""
        for kept in (*_KEPT_OF_OLD_TURNS, None):
            try:
                reply = self._chat.ask(self._messages, purpose=purpose, tools=self._toolbox.tools)
                break
            except ContextOverflow:
                if kept is None or not self._working:
                    raise
            self.briefing.warn("The conversation outgrew the context, so earlier turns were cut.")
            for place in self._working:
                if text := self._messages[place]["content"]:
                    self._messages[place] = {
                        **self._messages[place],
                        "content": clipped(text, kept),
                    }
        self._note(reply.message())
        return reply


def _as_text(value: Any) -> str:
    return clipped(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
