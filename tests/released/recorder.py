"""Makes files and jobs on a release, and notes what was asked and answered."""

from tests.released.service import read
from tests.support.batches import CHAT, jsonl, request
from tests.support.cluster import until


class Recorder:
    def __init__(self, http):
        self.http = http
        self.requests = {}
        # By the id of a file, a batch or an upload: the seconds of an expiry that its user chose.
        self.chosen_expiries = {}

    def post(self, path, body=None, **more):
        reply = self.http.post(path, json=body, **more)
        assert reply.status_code == 200, reply.text
        made = reply.json()
        if expiry := (body or {}).get("expires_after") or (body or {}).get("output_expires_after"):
            self.chosen_expiries[made["id"]] = expiry["seconds"]
        return made

    def create(self, name, path, body):
        """The name is the request's idempotency key."""
        job = self.post(path, body, headers={"idempotency-key": name})
        self.requests[name] = {"path": path, "body": body, "id": job["id"]}
        return job["id"]

    def upload(self, content, name="données", purpose="batch", seconds=None):
        expiry = {"expires_after[anchor]": "created_at", "expires_after[seconds]": seconds} if seconds else {}
        file_id = self.post("/v1/files", files={"file": (name, content)}, data={"purpose": purpose, **expiry})["id"]
        if seconds:
            self.chosen_expiries[file_id] = seconds
        return file_id

    def batch_of(self, name, content, endpoint, **fields):
        body = {"input_file_id": self.upload(content.encode()), "endpoint": endpoint, "completion_window": "24h"}
        return self.create(name, "/v1/batches", body | fields)

    def batch(self, name, prompts, tail="", **fields):
        rows = jsonl(request(f"id {n}", prompt, model="echo") for n, prompt in enumerate(prompts))
        return self.batch_of(name, rows + tail, CHAT, **fields)

    def table_of(self, name, input, **fields):
        return self.create(name, "/v1/jobs", {"input": input, "model": "echo", "prompt": "{{ text }}"} | fields)

    def table(self, name, prompts, **fields):
        rows = "n;text\r\n" + "".join(f"00{n};{prompt}\r\n" for n, prompt in enumerate(prompts))
        return self.table_of(name, self.upload(rows.encode("utf-16")), **fields)

    def job(self, job_id):
        return read(self.http, f"/v1/jobs/{job_id}")

    def reach(self, job_id, completed):
        until(lambda: self.job(job_id)["request_counts"]["completed"] == completed, what=job_id)

    def wait_for_all(self):
        until(lambda: not read(self.http, "/v1/jobs?status=active")["data"])

    def replies(self):
        paths = []
        for file in read(self.http, "/v1/files")["data"]:
            paths += [f"/v1/files/{file['id']}", f"/v1/files/{file['id']}/content"]
        for job in read(self.http, "/v1/jobs?limit=100")["data"]:
            path = f"/v1/jobs/{job['id']}"
            paths += [path, f"{path}/rows"]
            if job["kind"] == "batch":
                paths.append(f"/v1/batches/{job['id']}")
            if job["kind"] == "message_batch":
                paths += [f"/v1/messages/batches/{job['id']}{tail}" for tail in ("", "/results")]
            if job["has_results"]:
                paths += [f"{path}#download", *(f"{path}/results?format={f}" for f in ("jsonl", "csv", "parquet"))]
                paths.append(f"{path}/summary")
        return {path: read(self.http, path) for path in paths}

    def expiries(self):
        """The chosen ones, with the files that a batch has written under its own."""
        chosen = dict(self.chosen_expiries)
        for batch in read(self.http, "/v1/batches?limit=100")["data"]:
            if batch["id"] in chosen:
                written = filter(None, [batch["output_file_id"], batch["error_file_id"]])
                chosen |= dict.fromkeys(written, chosen[batch["id"]])
        return chosen
