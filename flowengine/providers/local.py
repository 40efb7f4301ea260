"""The embedded model. It uses Chat Completions, where llama.cpp enforces a schema."""

import asyncio
import re
from dataclasses import replace
from functools import partial
from weakref import WeakValueDictionary

from flowengine.extras import require_extra
from flowengine.providers.base import Endpoint, ProviderError, Reply, Request, StreamState
from flowengine.providers.local_files import source_of
from flowengine.providers.local_server import serving
from flowengine.providers.openai_chat import ChatCompletions
from flowengine.providers.openai_shared import post
from flowengine.providers.output_schema import enforceable
from flowengine.providers.provider import Provider
from flowengine.providers.transport import Transport
from flowengine.threads import in_thread

_OVERFLOW = re.compile(r"\((\d+) tokens\) exceeds the available context size \((\d+) tokens\)")
_OVERFLOW_HINT = "Shorten the prompt or the tools' results (`max_result`), or use a larger model"

_queues: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()


class Embedded(Provider):
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        require_extra("local", "xllamacpp", "The embedded model")
        self._source = source_of(endpoint.base_url)
        self._chat: ChatCompletions | None = None

    async def prepare(self) -> None:
        await self._server()

    async def _server(self) -> ChatCompletions:
        if self._chat is None:
            self._chat = ChatCompletions(await in_thread(partial(serving, self._source)))
        return self._chat

    async def send(self, transport: Transport, request: Request, stream: StreamState) -> Reply:
        chat = await self._server()
        # Calls wait here and not in the server, so one that is interrupted was never sent.
        queue = _queues.setdefault((asyncio.get_running_loop(), self._source), asyncio.Lock())
        async with queue:
            try:
                reply = await chat.send(transport, _adapted(request), stream)
            except ProviderError as error:
                raise _explained(error) from None
        reply.details.pop("model", None)  # It is the file's path.
        written = reply.usage.get("output_tokens", request.max_tokens)
        if reply.stop_reason == "max_tokens" and written < request.max_tokens:
            reply.stop_reason = "model_context_window_exceeded"
            explanation = f"the embedded model's context is full. {_OVERFLOW_HINT}"
            reply.details["stop_details"] = {"explanation": explanation}
        return reply

    async def count(self, transport: Transport, request: Request) -> int | None:
        chat = await self._server()
        try:
            fields = chat.fields(_adapted(request))
        except ProviderError:  # Sending it will say why.
            return None
        return await transport.count(post(chat.endpoint, "/chat/completions/input_tokens", fields))


def _adapted(request: Request) -> Request:
    for block in (block for message in request.messages for block in message["content"]):
        inner = block["content"] if isinstance(block.get("content"), list) else []
        if any(part.get("type") in ("image", "document") for part in (block, *inner)):
            message = "the embedded model reads only text. For images and PDFs, use another model"
            raise ProviderError(message, retryable=False)
    schema = request.full_output or request.output
    output = enforceable(schema, by_grammar=True) if request.output and schema else None
    params = {name: value for name, value in request.params.items() if name != "n_predict"}
    return replace(request, output=output, params=params)  # `n_predict` would undo `max_tokens`.


def _explained(error: ProviderError) -> ProviderError:
    """An error status from the in-process server is never transient."""
    message = str(error).replace("the API answered", "llama.cpp answered")
    if found := _OVERFLOW.search(message):
        message = (
            f"the conversation has {int(found[1]):,} tokens, and the embedded model's context "
            f"holds {int(found[2]):,}. {_OVERFLOW_HINT}"
        )
    retryable = error.retryable and not error.status
    explained = ProviderError(message, retryable=retryable, status=error.status)
    explained.window = error.window
    return explained
