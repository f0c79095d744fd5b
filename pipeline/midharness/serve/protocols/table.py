"""The protocols that the proxy serves."""

from midharness.serve.protocols.chat import ChatRequest
from midharness.serve.protocols.interface import AgentRequest
from midharness.serve.protocols.messages import MessagesRequest
from midharness.serve.protocols.responses import ResponsesRequest

PROTOCOLS: tuple[type[AgentRequest], ...] = (
    ChatRequest,
    ResponsesRequest,
    MessagesRequest,
)
