"""Jobs run through 100 random faults, among odd replies and stuck jobs. No row may be lost or doubled."""

import random
import signal
import time
from collections import Counter, defaultdict
from contextlib import suppress

import redis

from benchmarks.harness import fake, main, service
from headrace.client import ApiError
from headrace.storage.tickets import COORDINATOR, model_queue
from tests.support.batches import Submitted, expanding, numbered
from tests.support.cluster import until
from tests.support.fake_server import ODD, FakeServer, error
from tests.support.sabotage import frozen

LEASE_SECONDS = 2
ROWS_A_JOB = 2000
STUCK_AT_ONCE = 4
EXPANDS = "a file that expands"


def faults_of(cluster, server, rng):
    servers = cluster.servers.processes

    def role(name):
        return rng.choice([role for role in cluster.roles if role.name == name])

    def restart(*processes, number=signal.SIGKILL, pause=0):
        for process in processes:
            process.send(number)
        for process in processes:
            process.child.wait()
        time.sleep(pause)
        for process in processes:
            process.start()

    def freeze(process, seconds):
        with frozen(process):
            time.sleep(seconds)

    def fill_s3():
        for size in ("1", "none"):
            cluster.limit_s3(size)
            time.sleep(size == "1")

    def repeat_tickets():
        for queue in (COORDINATOR, model_queue("fake")):
            cluster.services.tickets.top_up(queue, 20)

    def refuse_everything():
        server.fault = rng.choice([401, 403, 404, 429, 500, 504]), error("Not now.")
        time.sleep(2)
        server.fault = None

    return {
        "fail the remote server": refuse_everything,
        "kill a worker": lambda: restart(role("worker")),
        "terminate a worker": lambda: restart(role("worker"), number=signal.SIGTERM),
        "freeze a worker": lambda: freeze(role("worker"), LEASE_SECONDS + 1),
        "kill all workers": lambda: restart(*(role for role in cluster.roles if role.name == "worker")),
        "kill a coordinator": lambda: restart(role("coordinator")),
        "kill the api": lambda: restart(role("api")),
        "flush redis": lambda: redis.Redis.from_url(cluster.env["HEADRACE_REDIS_URL"]).flushall(),
        "restart redis": lambda: restart(servers["redis"]),
        "freeze redis": lambda: freeze(servers["redis"], 2),
        "repeat tickets": repeat_tickets,
        "crash postgres": lambda: restart(servers["postgres"], number=signal.SIGQUIT),
        "stop s3": lambda: restart(servers["garage"], pause=1),
        "fill s3": fill_s3,
    }


def stuck_jobs_of(cluster):
    """Each makes a job that cannot finish, or not soon."""
    # As the job is inserted, since a worker that came first would pin it to its own revision.
    cluster.db.all(
        """CREATE FUNCTION pin() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.pin = '{}'; RETURN NEW; END $$;
        CREATE TRIGGER pin BEFORE INSERT ON jobs FOR EACH ROW WHEN (NEW.name_key = 'pinned') EXECUTE FUNCTION pin()"""
    )
    return {
        "504 for ever": lambda: Submitted.of(cluster, numbered(100, "HTTP-504"), "remote", "stuck"),
        "no reply ever": lambda: Submitted.of(cluster, numbered(100, "HANG"), "remote", "stuck"),
        "a lost revision": lambda: Submitted.of(cluster, numbered(ROWS_A_JOB), "fake", "stuck", name="pinned"),
        EXPANDS: lambda: Submitted.of(cluster, ["expanding"], "fake", "stuck", expanding),
    }


def new_job(cluster, rng, model, number):
    prompts = numbered(ROWS_A_JOB if model == "fake" else ROWS_A_JOB // 10, f"job {number}")
    if model == "remote":
        for row in rng.sample(range(len(prompts)), 10):
            prompts[row] += f" ODD-{rng.randrange(len(ODD))}"
    return Submitted.of(cluster, prompts, model)


def failures(batch):
    """How many rows failed. They must be those that had odd replies."""
    failed = batch.check(seconds=600)
    assert failed == {prompt: "engine_error" for prompt in batch.prompts if "ODD" in prompt}, failed
    return len(failed)


def end_stuck_job(name, batch):
    """Cancel it, check what became of it and of each row, and say which."""
    if name == EXPANDS:
        return end_expanding_job(batch)
    job = until(lambda: (job := batch.job).status != "validating" and job)
    assert (job.status, job.rows_done) == ("in_progress", 0), (name, job)
    if name == "a lost revision":
        until(lambda: batch.job.waiting_code == "other_revision", what="a job to say that its revision is lost")
    batch.cluster.client.cancel(batch.id)
    assert batch.check("cancelled") == dict.fromkeys(batch.prompts, "batch_cancelled"), name
    return "waited, and was cancelled with every row"


def end_expanding_job(batch):
    """It is only slow, so it may have been read by now."""
    with suppress(ApiError):
        batch.cluster.client.cancel(batch.id)
    job = until(lambda: (job := batch.job).ended and job)
    if job.status == "completed":
        assert batch.check() == {}
        return "completed"
    assert job.status == "cancelled", job
    if not job.has_results:
        return "was cancelled as it was read"
    assert set(batch.check("cancelled").values()) <= {"batch_cancelled"}
    return "was cancelled with every row"


def run(cluster, server, count):
    rng = random.Random(1)
    faults, stuck_jobs = faults_of(cluster, server, rng), stuck_jobs_of(cluster)
    done, stuck, ends = Counter(), [], defaultdict(Counter)

    def end_oldest():
        name, batch = stuck.pop(0)
        ends[name][end_stuck_job(name, batch)] += 1

    batches = {"fake": [], "remote": []}
    for turn in range(count):
        for model, made in batches.items():
            while sum(not batch.job.ended for batch in made[-6:]) < 2:
                made.append(new_job(cluster, rng, model, len(made)))
        if turn % 5 == 0:
            if len(stuck) == STUCK_AT_ONCE:
                end_oldest()
            name = rng.choice(list(stuck_jobs))
            stuck.append((name, stuck_jobs[name]()))
        time.sleep(rng.uniform(0.3, 1.2))
        done[name := rng.choice(list(faults))] += 1
        faults[name]()
    # The others have to finish while these are still stuck.
    odd = sum(failures(batch) for made in batches.values() for batch in made)
    while stuck:
        end_oldest()
    rows = {model: sum(len(batch.prompts) for batch in made) for model, made in batches.items()}
    redone = round(len(cluster.engine_runs()) / rows["fake"] - 1, 4)
    return {"rows": rows, "odd_replies": odd, "redone_share": redone, "faults": done, "stuck_jobs": ends}


def soak(count=100):
    models = fake(seconds=0.2, batch_size=64)
    del models["fake"]["options"]["journal"]
    with FakeServer(seconds=0.2) as server:
        models["remote"] = server.model(concurrency=16)
        with service(models, lease_seconds=LEASE_SECONDS, stall_seconds=5) as cluster:
            cluster.coordinator()
            for worker in [cluster.worker(), cluster.worker(), cluster.worker("remote")]:
                cluster.ready(worker)
            return run(cluster, server, count)


if __name__ == "__main__":
    main(__doc__, {"soak": soak})
