"""One peer's side of the comparison: peers.py NAME FOLDER THREADS RUNS

Each run has ten no-op steps, and each step is on disk before the next begins.
"""

import asyncio
import itertools
import os
import resource
import sqlite3
import sys
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypedDict

STEPS = 10
Run = Callable[[], None]


class State(TypedDict):
    n: int


def in_wal_mode(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, check_same_thread=False)
    connection.execute("PRAGMA journal_mode = WAL")
    assert connection.execute("PRAGMA synchronous").fetchone() == (2,), "not FULL"
    return connection


def langgraph(database: Path) -> Run:
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.graph import END, START, StateGraph

    def step(state: State) -> State:
        return {"n": state["n"] + 1}

    builder = StateGraph(State)
    names = [f"s{n}" for n in range(STEPS)]
    for name in names:
        builder.add_node(name, step)
    for source, target in itertools.pairwise([START, *names, END]):
        builder.add_edge(source, target)
    graph = builder.compile(checkpointer=SqliteSaver(in_wal_mode(database)))

    def run() -> None:
        config = {"configurable": {"thread_id": uuid.uuid4().hex}}
        assert graph.invoke({"n": 0}, config, durability="sync") == {"n": STEPS}

    return run


def dbos(database: Path) -> Run:
    from dbos import DBOS

    in_wal_mode(database).close()
    url = f"sqlite:///{database}"
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})

    def increment(n: int) -> int:
        return n + 1

    def count() -> int:
        n = 0
        for _ in range(STEPS):
            n = step(n)
        return n

    step = DBOS.step()(increment)
    workflow = DBOS.workflow()(count)
    DBOS.launch()

    def run() -> None:
        assert workflow() == STEPS

    return run


def weaver_kernel(database: Path) -> Run:
    """It has no workflows, so a run is ten calls under one token, each with a stored trace."""
    os.environ["WEAVER_KERNEL_SECRET"] = "only for this benchmark"
    import weaver_kernel as wk
    from weaver_kernel.models import CapabilityRequest

    def echo(context: Any) -> Any:
        return context.args

    in_wal_mode(database).close()
    read = wk.SafetyClass.READ
    registry, driver = wk.CapabilityRegistry(), wk.InMemoryDriver()
    registry.register(
        wk.Capability(
            capability_id="echo", name="Echo", description="Echo", safety_class=read
        )
    )
    driver.register_handler("echo", echo)
    kernel = wk.Kernel(
        registry=registry,
        policy=wk.DefaultPolicyEngine(rate_limits={read: (10**9, 60.0)}),
        router=wk.StaticRouter(routes={"echo": ["memory"]}),
        trace_store=wk.SQLiteTraceStore(database),
    )
    kernel.register_driver(driver)
    principal = wk.Principal(principal_id="bench", roles=["reader"])

    async def calls() -> None:
        request = CapabilityRequest(capability_id="echo", goal="echo")
        token = kernel.get_token(request, principal, justification="")
        for n in range(STEPS):
            await kernel.invoke(token, principal=principal, args={"n": n})

    return lambda: asyncio.run(calls())


def main() -> None:
    name, folder, threads, runs = sys.argv[1:]
    peers = {"langgraph": langgraph, "dbos": dbos, "weaver-kernel": weaver_kernel}
    run = peers[name](Path(folder) / "peer.db")
    run()
    print("first", flush=True)

    began = time.perf_counter()
    with ThreadPoolExecutor(int(threads)) as pool:
        for future in [pool.submit(run) for _ in range(int(runs))]:
            future.result()
    seconds = time.perf_counter() - began
    kibibytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(seconds, kibibytes * 1024 // 1_000_000, flush=True)
    # DBOS keeps threads that would hold up the exit.
    os._exit(0)


main()
