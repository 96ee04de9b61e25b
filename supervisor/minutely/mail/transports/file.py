"""Mail as .eml files in state/outbox, for trials. Nobody receives it."""

import os
import re

from minutely.mail.delivery import Delivery
from minutely.mail.message import Envelope, Message
from minutely.mail.mime import render
from minutely.site.context import Context
from minutely.state.files import OUTBOX
from minutely.system.files import private_folder, put_in_place


def send(site: Context, message: Message, envelope: Envelope) -> Delivery:
    # Named for the mail alone, so that a second try replaces the first one's file.
    words = re.findall("[a-z0-9]+", message.subject.lower()[:60])
    name = "-".join([f"{message.id:06}", *words, message.message_id[1:7]]) + ".eml"
    draft, path = site.state / "tmp" / f".{name}.tmp", site.state / OUTBOX / name
    try:
        for folder in (draft.parent, path.parent):
            private_folder(folder)
        with draft.open("wb") as file:
            file.write(render(message, envelope, site.zone, "\n"))
            file.flush()
            os.fsync(file.fileno())
        put_in_place(draft, path)
    except OSError as error:
        cure = "Free some disk space, or correct the folder's permissions."
        return Delivery("blocked", f"{path.parent} cannot be written: {error.strerror}", cure)
    return Delivery("sent", provider_id=name)
