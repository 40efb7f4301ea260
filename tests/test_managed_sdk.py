"""The official SDK, with its strict validation of answers, against the stand-in for sessions."""

import pytest
from support.managed_standin import ManagedStandIn
from support.standin import Error, call, say, text, use

pytestmark = pytest.mark.slow


def budget(cents):
    return {"type": "limit", "max_list_cost": {"amount": str(cents), "currency": "USD"}}


def test_the_sdk_takes_every_answer_and_event_of_the_stand_in():
    import anthropic

    with ManagedStandIn() as api:
        options = {"base_url": api.url, "api_key": "key", "max_retries": 0}
        beta = anthropic.Anthropic(**options, _strict_response_validation=True).beta
        own = {"name": "look", "description": "Looks.", "input_schema": {"type": "object"}}
        bash = {"name": "bash", "enabled": True, "permission_policy": {"type": "always_ask"}}
        toolset = {"default_config": {"enabled": False}, "configs": [bash]}
        tools = [{"type": "custom", **own}, {"type": "agent_toolset_20260401", **toolset}]
        model = {"id": "claude-sonnet-4-6", "effort": "low"}
        agent = beta.agents.create(name="a", model=model, tools=tools, metadata={"k": "v"})
        assert [beta.agents.update(agent.id, system="Hi").version for _ in "ab"] == [2, 2]
        assert [found.metadata for found in beta.agents.list()] == [{"k": "v"}]
        config = {"type": "cloud", "networking": {"type": "limited", "allowed_hosts": []}}
        environment = beta.environments.create(name="e", config=config)
        assert [found.id for found in beta.environments.list()] == [environment.id]
        chosen = {"type": "agent_with_overrides", "id": agent.id, "version": 2, "system": "Ho"}
        session = beta.sessions.create(
            agent=chosen, environment_id=environment.id, budget=budget(1)
        )
        found = beta.sessions.list(agent_id=agent.id, created_at_gte="2020-01-01T00:00:00Z")
        assert [each.agent.system for each in found] == ["Ho"]

        calls = call(text("Wait."), use("look"), use("bash", command="ls"), output_tokens=1000)
        api.play(calls, say("Done."), Error(529, "overloaded_error"))
        events, seen = beta.sessions.events, []

        def send(kind, **fields):
            events.send(session.id, events=[{"type": f"user.{kind}", **fields}])

        def next_idle():
            for event in stream:
                seen.append(event)
                if event.type == "session.status_idle":
                    return event.stop_reason
            raise AssertionError("the stream has ended")

        with events.stream(session.id) as stream:
            send("message", content=[text("Go")])
            look, shell = next_idle().event_ids
            send("custom_tool_result", custom_tool_use_id=look, content=[text("Seen")])
            assert next_idle().event_ids == [shell]
            send("tool_confirmation", tool_use_id=shell, result="allow")
            assert next_idle().type == "budget_reached"
            with pytest.raises(anthropic.BadRequestError, match="budget"):
                send("message", content=[text("More")])
            beta.sessions.update(session.id, budget=budget(50))
            assert next_idle().type == "end_turn"
            send("message", content=[text("More")])
            assert next_idle().type == "retries_exhausted"
            send("interrupt")
            assert next_idle().type == "end_turn"
        assert [event.id for event in events.list(session.id)] == [event.id for event in seen]
        assert beta.sessions.retrieve(session.id).usage.output_tokens == 1020
        assert api.hosted_calls == [("bash", {"command": "ls"})]
