"""The stack of a private service. It shares no database, queue or store with any other, whatever the settings name."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from headrace.base.settings import MIB, Settings
from headrace.local.stack.stack import CONNECTION, Stack, running_stack
from headrace.storage import ownership
from headrace.storage.postgres import schema
from headrace.storage.s3.streams import ObjectWriter, open_object
from headrace.storage.services import Services

_OF_ANOTHER_SERVICE = (*CONNECTION, "s3_public_endpoint", "public_url", "alive_file", "retention_seconds")


def isolated_stack(settings: Settings, folder: Path, tell: Callable[[str], None]) -> AbstractContextManager[Stack]:
    """The S3 that the settings name is used only for the s3:// addresses that jobs give."""
    changes = {
        **dict.fromkeys(_OF_ANOTHER_SERVICE),
        "user_s3": settings.user_s3 or settings.own_s3(),
        # Whoever runs a private service is its operator, and may read whatever their own credentials can.
        "s3_prefixes": ["s3://"],
        "hf_prefixes": ["hf://datasets/"],
    }
    prepare = partial(_prepare_storage, settings.s3_bucket)
    return running_stack(settings.model_copy(update=changes), folder, tell=tell, prepare_storage=prepare)


def _prepare_storage(bucket: str | None, services: Services) -> None:
    """As `startup.prepare`, but also copies in what an earlier release's run kept in the settings' bucket."""
    db, store = services.db, services.store
    schema.migrate(db)
    store.ensure_bucket()
    if bucket and ownership.owner_of(store) is None:
        former = store.of_user(bucket)
        for key in (item.key for folder in ownership.folders_of(db) for item in former.under(folder)):
            with open_object(former, key) as source, ObjectWriter(store, key) as copy:
                while data := source.read(MIB):
                    copy.write(data)
    ownership.claim(db, store)
