"""A host on grpcio, with stubs generated from the project's proto. tests/hosts.rs scripts the model."""

import ctypes
import json
import os
import statistics
import sys
import time
import timeit
from pathlib import Path

import grpc
import naia_agent_pb2 as pb
import naia_agent_pb2_grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

scenario, address = sys.argv[1:3]
if scenario == "confined":
    PR_SET_NO_NEW_PRIVS = 38
    assert ctypes.CDLL(None).prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
elif scenario == "stranger":
    os.setuid(65534)
channel = grpc.insecure_channel(address)
agent = naia_agent_pb2_grpc.NaiaAgentStub(channel)


def code_of(call, *arguments, **more):
    try:
        call(*arguments, **more)
    except grpc.RpcError as error:
        return error.code().name
    return "OK"


def chat(words, react=lambda kind, event: None, **more):
    """The messages take turns, from the user's. Returns each event with its kind."""
    messages = [pb.Message(role=["user", "assistant"][n % 2], content=text) for n, text in enumerate(words)]
    events = []
    for event in agent.Chat(pb.ChatRequest(request_id="r", messages=messages, **more), timeout=60):
        kind = event.WhichOneof("event")
        events.append((kind, getattr(event, kind)))
        react(*events[-1])
    assert [kind in ("finish", "error") for kind, _ in events] == [False] * (len(events) - 1) + [True], events
    return events


def of(events, wanted):
    return [event for kind, event in events if kind == wanted]


def text(events):
    return "".join(event.text for event in of(events, "text"))


def decide(event, decision):
    assert agent.ApprovalResponse(pb.ApprovalResponseRequest(request_id="r", tool_call_id=event.tool_call_id, decision=decision)).ok


def chats():
    selected = agent.SetWorkspace(pb.SetWorkspaceRequest(adk_path=os.getcwd()))
    assert (selected.loaded, selected.provider, selected.model) == (True, "mock", "mock")
    first = chat(["hello"], session_id="s", system_prompt="Speak like a pirate.")
    assert [kind for kind, _ in first][-2:] == ["usage", "finish"], first
    assert (text(first), of(first, "thinking")[0].text, of(first, "usage")[0].input_tokens) == ("Ahoy.", "Hmm.", 100)
    assert text(chat(["hello", " Ahoy.\n", "second"], session_id="s", system_prompt="Speak like a pirate.")) == "Aye."
    chat(["rewritten", "Other words.", "third"], session_id="s", enable_tools=False)
    assert agent.UpdateCreds(pb.CredsUpdate(provider="mock", api_key="lent-key-for-tests")).ok
    chat(["anonymous"], disabled_skills=["bash", "time"])
    chat(["anonymous", "Done.", "and on"], disabled_skills=["bash", "time"])
    assert "must be the user's" in chat(["hello", "Ahoy."])[-1][1].message


def approvals():
    decisions = ["REJECT", "APPROVE", "APPROVE"]

    def react(kind, event):
        if kind == "approval_request":
            assert not Path("made").exists()
            decide(event, decisions.pop(0))

    events = chat(["approve"], react)
    asked, results = of(events, "approval_request"), of(events, "tool_result")
    assert [it.tool_name for it in asked] == ["bash", "bash", "accept"], events
    assert "use the network: echo one" in asked[0].description and json.loads(asked[2].args_json)["verdict"] == "verified"
    assert [(it.tool_call_id, it.success) for it in results] == [(it.tool_call_id, n > 0) for n, it in enumerate(asked)]
    assert Path("made").read_text() == "two\n"
    assert not agent.ApprovalResponse(pb.ApprovalResponseRequest(request_id="r", tool_call_id=asked[0].tool_call_id)).ok


def refusals():
    def answer(decision):
        return lambda kind, event: kind == "approval_request" and decide(event, decision)

    chat(["first try"], answer("REJECT"), session_id="t")
    second = chat(["second try"], answer("REJECT"), session_id="t")
    again = chat(["second try", text(second), "/accept"], answer("APPROVE"), session_id="t")
    assert [it.success for it in of(again, "tool_result")] == [True], again
    assert (Path("first").exists(), Path("second").exists()) == (False, True)


def cancels():
    def react(kind, _):
        if kind == "tool_use":
            assert "in progress" in chat(["twice"])[-1][1].message
            assert agent.Cancel(pb.CancelRequest(request_id="r")).ok

    assert chat(["cancel"], react)[-1][1].message == "cancelled"
    assert not agent.Cancel(pb.CancelRequest(request_id="r")).ok


def host_tools():
    def register(*tools):
        return code_of(agent.RegisterPanelSkills, pb.PanelSkills(panel_id="music", tools=tools))

    def react(kind, event):
        if kind == "approval_request":
            assert (event.tool_name, event.tier) == ("buy", 1)
            decide(event, "APPROVE")
        if kind == "panel_tool_call":
            output = f"{event.tool_name} got {json.loads(event.args_json)['song']}"
            result = pb.PanelToolResultMsg(request_id="r", tool_call_id=event.tool_call_id, output=output, success=True)
            assert agent.PanelToolResult(result).ok

    for wrong in [pb.ToolSpec(name="bash"), pb.ToolSpec(name="a b"), pb.ToolSpec(name="a", parameters_json="[")]:
        assert register(wrong) == "INVALID_ARGUMENT"
    assert register(pb.ToolSpec(name="play", description="Plays a song"), pb.ToolSpec(name="buy", tier=1)) == "OK"
    assert {"bash", "web_fetch", "play"} <= {tool.name for tool in agent.ListSkills(pb.ListSkillsRequest()).tools}
    events = chat(["music"], react)
    assert [it.output for it in of(events, "tool_result")] == ["play got Arirang", "buy got Arirang"]
    assert len(of(events, "approval_request")) == 1
    assert agent.ClearPanelSkills(pb.PanelId(panel_id="music")).ok


def jobs():
    def ended(job):
        while job.state in (pb.RUNNING, pb.CANCELLING):
            time.sleep(0.01)
            job = agent.GetCodingJob(pb.CodingJobId(job_id=job.job_id))
        return job

    def start(task, **more):
        return agent.StartCodingJob(pb.StartCodingJobRequest(workspace_path=os.getcwd(), task=task, **more))

    isolated = ended(start("isolated"))
    assert (isolated.state, Path("a").exists()) == (pb.COMPLETED, False) and "Verified" in isolated.verification_summary
    stray = ended(start("stray", execution_mode=pb.SELECTED_WORKSPACE, allowed_files=["b"]))
    assert (stray.state, stray.resumable, Path("b").exists()) == (pb.FAILED, True, False) and stray.error.endswith(": c")
    assert ended(agent.ResumeCodingJob(pb.CodingJobId(job_id=stray.job_id))).state == pb.COMPLETED
    assert Path("b").exists() and not Path("c").exists()
    slow = pb.CodingJobId(job_id=start("slow").job_id)
    assert code_of(agent.ResumeCodingJob, slow) == "FAILED_PRECONDITION"
    assert ended(agent.CancelCodingJob(slow)).state == pb.CANCELLED
    assert [job.task for job in agent.ListCodingJobs(pb.ListCodingJobsRequest()).jobs] == ["slow", "stray", "isolated"]
    assert code_of(agent.GetCodingJob, pb.CodingJobId(job_id="99")) == "NOT_FOUND"
    assert code_of(start, "out", allowed_files=["../x"]) == "INVALID_ARGUMENT"


def housekeeping():
    health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service="naia.agent.v1.NaiaAgent"))
    assert health.status == health_pb2.HealthCheckResponse.SERVING
    assert "naia.agent.v1.NaiaAgent" in ProtoReflectionDescriptorDatabase(channel).get_services()
    assert agent.Diagnostics(pb.DiagnosticsRequest()).healthy
    assert code_of(channel.unary_unary("/naia.agent.v1.NaiaAgent/Speak"), b"") == "UNIMPLEMENTED"
    compiled = agent.CompileKnowledge(pb.CompileKnowledgeRequest())
    assert (compiled.ok, compiled.source_count, compiled.card_count) == (True, 2, 2), compiled
    assert not agent.Shutdown(pb.ShutdownRequest(nonce="wrong")).ok
    assert agent.Shutdown(pb.ShutdownRequest(nonce="right")).ok


def timings():
    """For `make bench`."""
    history = ["hello"]

    def turn():
        history.extend([text(chat(history, session_id="s")), "more"])

    for work, act in [
        ("Diagnostics", lambda: agent.Diagnostics(pb.DiagnosticsRequest())),
        ("a new chat", lambda: chat(["hello"])),
        ("a further turn", turn),
    ]:
        print(f"gRPC, {work} {statistics.median(timeit.repeat(act, number=1, repeat=21)) * 1000}")


if scenario in ("user", "confined", "stranger"):
    token = [("authorization", f"Bearer {token}") for token in sys.argv[3:]]
    print(code_of(agent.Diagnostics, pb.DiagnosticsRequest(), metadata=token, timeout=30))
else:
    globals()[scenario]()
