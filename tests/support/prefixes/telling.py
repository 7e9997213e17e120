"""The sharing schedulers, which also say what the first step that copies blocks holds. That step is the probe's."""

from headrace.workers.engines.vllm.shortcuts.prefixes import scheduler


class _Telling:
    _has_told = False

    def schedule(self, *arguments, **more):
        step = super().schedule(*arguments, **more)
        if step.kv_cache_block_copies and not self._has_told:
            self._has_told = True
            targets = {target for _, target in step.kv_cache_block_copies}
            copied = [new.req_id for new in step.scheduled_new_reqs if targets & set(new.block_ids[0])]
            sessions = sum(self.requests[name].resumable for name in copied)
            print(f"The first step with copies has {len(targets)}, and {sessions} for sessions.", flush=True)
        return step


class SharingScheduler(_Telling, scheduler.SharingScheduler):
    pass


class AsyncSharingScheduler(_Telling, scheduler.AsyncSharingScheduler):
    pass
