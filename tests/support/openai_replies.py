"""Raw replies of OpenAI's routes, checked against the types of the official client, which is itself lenient."""

from openai.types import Completion, ErrorObject
from openai.types.chat import ChatCompletion, ChatCompletionChunk

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"


def user(text):
    return [{"role": "user", "content": text}]


def post(server, path, body, kind=None):
    reply = server.request("POST", path, body)
    assert reply.status == 200, reply.body
    if kind:
        kind.model_validate_json(reply.body, strict=True)
    return reply.json()


def events(server, path, body):
    reply = server.request("POST", path, body | {"stream": True})
    assert reply.status == 200, reply.body
    assert reply.headers["Content-Type"].startswith("text/event-stream")
    *chunks, last = reply.events()
    assert last == "[DONE]"
    assert len({(chunk["id"], chunk["created"]) for chunk in chunks}) == 1
    return chunks


def chat(server, text="Hello", /, **fields):
    return post(server, CHAT, {"model": "any", "messages": user(text)} | fields, ChatCompletion)


def chat_chunks(server, text="Hello", /, **fields):
    chunks = events(server, CHAT, {"model": "any", "messages": user(text)} | fields)
    for chunk in chunks:
        ChatCompletionChunk.model_validate(chunk, strict=True)
    return chunks


def complete(server, prompt, /, **fields):
    return post(server, COMPLETIONS, {"model": "any", "prompt": prompt} | fields, Completion)


def completion_chunks(server, prompt, /, **fields):
    chunks = events(server, COMPLETIONS, {"model": "any", "prompt": prompt} | fields)
    for chunk in chunks:
        # The client has one type for a reply and a chunk, and it lacks the null that OpenAI streams here.
        choices = [choice | {"finish_reason": choice["finish_reason"] or "stop"} for choice in chunk["choices"]]
        Completion.model_validate(chunk | {"choices": choices}, strict=True)
    return chunks


def refusal(server, path, body, status=400):
    reply = server.request("POST", path, body)
    assert reply.status == status, reply.body
    return ErrorObject.model_validate(reply.json()["error"], strict=True)


def assert_refused_by_name(server, path, body, name):
    error = refusal(server, path, body)
    assert (error.type, error.param) == ("invalid_request_error", name), error
    assert name in error.message
    return error
