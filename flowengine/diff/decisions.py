"""For each key of the file format, which edits of it widen. One that is not here always does."""

from collections.abc import Mapping

from pydantic import BaseModel

from flowengine.diff import rules
from flowengine.diff.parts import Rule
from flowengine.diff.rules import always, entry, grows, higher, never, turned_on
from flowengine.spec import (
    library,
    local_tools,
    network_tools,
    providers,
    quotas,
    steps,
    tools,
    workflow,
)


class Through(str):
    """The key is not compared as it is written. The text says what stands for it."""


#: The rules of a free mapping, by the name of an entry. An entry that is not there always widens.
ByEntry = Mapping[str, Rule]
Decision = Rule | ByEntry | Through

ITS_KEYS = Through("its own keys")
_ITS_PARTS = Through("a part for each entry, with its own keys")
_ITS_USES = Through("the agents and tools that use it")
_OF_THE_ANSWER = (
    "temperature", "top_p", "top_k", "seed", "stop", "stop_sequences", "frequency_penalty",
    "presence_penalty", "thinking", "reasoning", "reasoning_effort", "verbosity", "output_config",
    "cache_control", "metadata",
)  # fmt: skip
_PARAMS: ByEntry = {**dict.fromkeys(_OF_THE_ANSWER, never), "mcp_servers": grows}
_SERVER: ByEntry = {
    "max_uses": higher,
    "max_content_tokens": higher,
    "allowed_domains": rules.allows_more,
    "blocked_domains": rules.shrinks,
}

DECISIONS: dict[type[BaseModel], dict[str, Decision]] = {
    workflow.WorkflowSpec: {
        "version": Through("nothing: only one is valid"),
        "name": never,
        "description": never,
        "import": _ITS_USES,
        "models": _ITS_USES,
        "agents": _ITS_USES,
        "start": _ITS_USES,
        "providers": _ITS_USES,
        "prices": _ITS_USES,
        "inputs": rules.looser,
        "tools": _ITS_PARTS,
        "steps": _ITS_PARTS,
        "quotas": _ITS_PARTS,
        "secrets": _ITS_PARTS,
        "on_wait": ITS_KEYS,
        "result": rules.if_it_decides,
    },
    library.LibrarySpec: dict.fromkeys(
        ("version", "import", "tools", "agents", "models", "providers", "prices", "secrets"),
        _ITS_USES,
    ),
    library.ImportSpec: {"file": _ITS_USES, "only": _ITS_USES},
    workflow.Stop: {
        "max_turns": higher,
        "token_budget": rules.budget,
        "cost_budget": rules.budget,
        "timeout": higher,
        "allowed_stop_reasons": grows,
        "max_repeats": higher,
        "on_limit": rules.becomes("wrap_up"),
    },
    workflow.Context: {
        "limit": higher,
        "when_full": rules.becomes("summarize"),
        "instructions": never,
    },
    workflow.Guards: {"input": _ITS_PARTS, "output": _ITS_PARTS},
    workflow.GuardSpec: {"call": always, "block_when": always, "reply": rules.if_it_decides},
    workflow.OnWaitSpec: {"call": always, "with": always},
    workflow.AgentKeys: {
        "prompt": never,
        "system": never,
        "model": never,  # Its provider and its price are parts of the agent.
        "max_tokens": higher,
        "output": rules.looser_if_it_decides,
        "attach": grows,
        "cache": never,
        "betas": grows,
        "params": _PARAMS,
        "context": ITS_KEYS,
        "handoffs": grows,
        "guards": ITS_KEYS,
        "stop": ITS_KEYS,
    },
    workflow.AgentSpec: {"description": never, "tools": rules.more_tools},
    steps.StepSpec: {
        "description": never,
        "when": rules.when,
        "needs": rules.needs,
        "for_each": rules.for_each,
        "concurrency": rules.rounds,
        "as": never,
        "retry": higher,
        "on_error": rules.becomes("continue"),
        "stop": ITS_KEYS,
    },
    steps.AgentStep: {"agent": _ITS_USES},
    steps.CallStep: {"call": always, "with": always},
    steps.SetStep: {"set": rules.if_it_decides},
    steps.FailStep: {"fail": never},
    steps.AskStep: {"ask": never, "choices": rules.choices},
    steps.WorkflowStep: {"workflow": _ITS_PARTS, "with": rules.if_a_call_depends_on_it},
    steps.GroupStep: {"steps": _ITS_PARTS, "result": rules.if_it_decides, "repeat": ITS_KEYS},
    steps.Repeat: {"until": rules.if_it_acts, "max": rules.rounds},
    quotas.QuotaSpec: {"per": always, "by": always, "token_budget": higher, "cost_budget": higher},
    providers.ProviderSpec: {
        "api": always,
        "base_url": always,
        "api_key": always,
        "headers": entry,
        "region": always,
        "project": always,
        "max_retries": higher,
    },
    providers.PriceSpec: dict.fromkeys(
        ("input", "output", "cache_read", "cache_write"), rules.lower
    ),
    tools.ToolSpec: {
        "description": never,
        "timeout": higher,
        "max_result": higher,
        "idempotent": turned_on,
        "concurrent": turned_on,
        "approval": rules.approval,
        "with": rules.pin,
    },
    tools.Approval: {"when": Through("`approval`")},
    tools.PythonTool: {"python": always},
    local_tools.FunctionTool: {"function": always},
    local_tools.CommandTool: {
        "command": always,
        "input_schema": rules.looser,
        "stdin": always,
        "env": entry,
        "cwd": always,
        "ok_exit_codes": grows,
    },
    network_tools.HttpTool: {"http": ITS_KEYS, "input_schema": rules.looser},
    network_tools.HttpRequest: {
        "method": always,
        "url": always,
        "query": always,
        "headers": entry,
        "json": always,
    },
    network_tools.McpTool: {"mcp": ITS_KEYS, "only": rules.allows_more},
    network_tools.McpServer: {
        "command": always,
        "env": entry,
        "cwd": always,
        "url": always,
        "headers": entry,
        "oauth": turned_on,
        "only": Through("`only` beside it"),
    },
    network_tools.OAuth: {
        "client_id": rules.if_it_signs_in,
        "client_secret": rules.if_it_signs_in,
        "scopes": rules.more_scopes,
    },
    network_tools.OpenApiTool: {"openapi": ITS_KEYS, "only": Through("a part for each operation")},
    network_tools.OpenApi: {
        "spec": Through("a part for each operation"),
        "base_url": always,
        "headers": entry,
        "only": Through("a part for each operation"),
    },
    local_tools.WorkflowTool: {"workflow": _ITS_PARTS},
    local_tools.AgentTool: {"agent": _ITS_PARTS},
    network_tools.ServerTool: {"server": _SERVER},
    local_tools.WorkspaceTool: {"workspace": ITS_KEYS, "only": rules.allows_more},
    local_tools.Workspace: {
        "path": always,
        "write": turned_on,
        "shell": turned_on,
        "sandbox": rules.weaker_sandbox,
        "network": turned_on,
        "mounts": rules.mounts,
        "env": entry,
        "only": Through("`only` beside it"),
    },
    network_tools.FetchTool: {"fetch": ITS_KEYS},
    network_tools.Fetch: {"hosts": rules.more_hosts},
    local_tools.SkillsTool: {"skills": always},
}


def decision(model: type[BaseModel], key: str) -> Decision | None:
    found = (DECISIONS.get(base, {}).get(key) for base in model.__mro__)
    return next((decided for decided in found if decided is not None), None)


def rule(model: type[BaseModel], key: str, name: str = "") -> Rule:
    """`name` is that of an entry, if the key holds a free mapping."""
    decided = decision(model, key)
    if isinstance(decided, Mapping):
        return decided.get(name, always)
    return decided if callable(decided) else always
