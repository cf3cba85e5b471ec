"""Postmark has no idempotency keys, but it can be searched for the metadata that an attempt carried."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import closing

from shopdoor.reasons import Reason
from shopdoor.sending.contract import Answer, Mail, Question, Result, Unavailable
from shopdoor.sending.transports.common.api import Provider, Response, extra_headers, named_sender
from shopdoor.sending.transports.common.deadline_socket import why_unanswered

_SECONDS_TO_SEARCH = 10
_ERROR_CODES = {
    10: Reason.LOGIN,
    400: Reason.SENDER,
    401: Reason.SENDER,
    405: Reason.QUOTA,
    406: Reason.RECIPIENT,
    413: Reason.QUOTA,
}


def _label(key: str, attempt_id: int) -> str:
    """An id alone could belong to another shop on the same Postmark server."""
    return f"{attempt_id}-{key}"


class Postmark(Provider):
    default_url = "https://api.postmarkapp.com"
    send_path = "/email"
    lookup_batch = 20

    def credentials(self) -> dict[str, str]:
        return {"X-Postmark-Server-Token": self.settings.api_key}

    def request(self, mail: Mail, attempt_id: int) -> tuple[str, dict[str, str]]:
        body = {
            "From": named_sender(mail),
            "To": mail.recipient,
            "Subject": mail.subject,
            "TextBody": mail.text,
            "HtmlBody": mail.html,
            "Headers": [{"Name": name, "Value": value} for name, value in extra_headers(mail).items()],
            "Metadata": {"attempt": _label(mail.key, attempt_id)},
            "TrackLinks": "None",
            "TrackOpens": False,
        }
        if mail.reply_to:
            body["ReplyTo"] = mail.reply_to
        return json.dumps(body), {}

    def judge(self, response: Response) -> Result | None:
        error = response.body.get("ErrorCode", 0)  # a delayed acceptance leaves it out
        match response.status:
            case 200 if error == 0:
                return response.accepted("MessageID")
            case 401:
                return response.refused(Reason.LOGIN)
            case 429:
                return response.refused(Reason.RATE)
            case 422 if error == 300 and re.search(r"'To'", str(response.body.get("Message"))):
                return response.refused(Reason.RECIPIENT)
            case 413 | 422:
                return response.refused(_ERROR_CODES.get(error if isinstance(error, int) else 0, Reason.POLICY))
        return None

    def look_up(self, questions: Sequence[Question]) -> Iterator[Answer]:
        for question in questions:
            label = _label(question.key, question.attempt_id)
            # It is not documented whether a plain search lists messages that are still queued.
            found = self._search(label, "") or self._search(label, "&status=queued")
            if found:
                yield Answer(question.attempt_id, "found", found.correlation)

    def _search(self, label: str, narrowed: str) -> Result | None:
        try:
            with closing(self.connect()) as session:
                path = f"/messages/outbound?count=10&offset=0&metadata_attempt={label}{narrowed}"
                response = session.exchange(path, _SECONDS_TO_SEARCH)
            if response.status != 200:
                raise Unavailable(Reason.LOGIN if response.status == 401 else Reason.ERROR)
            for message in response.body["Messages"]:
                if (message.get("Metadata") or {}).get("attempt") == label:
                    return response._replace(body=message).accepted("MessageID")
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise Unavailable(why_unanswered(error)) from None
        return None


TRANSPORT = Postmark
