"""Postmark has no idempotency keys, but it can be searched for the metadata that an attempt carried."""

import base64
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from shopdoor.transports.contract import Answer, DeliveryReport, Mail, Question, Reason, Result, Unavailable
from shopdoor.transports.deadline_socket import why_unanswered
from shopdoor.transports.http import Provider, Response, named_sender

_SECONDS_TO_SEARCH = 10
_ERROR_CODES = {
    10: Reason.LOGIN,
    400: Reason.SENDER,
    401: Reason.SENDER,
    405: Reason.QUOTA,
    406: Reason.RECIPIENT,
    412: Reason.QUOTA,  # the account awaits approval
    413: Reason.QUOTA,
}
# Types of bounce. The others, such as AutoResponder and SpamComplaint, are no failure to arrive.
_BOUNCES = {
    **dict.fromkeys(["HardBounce", "BadEmailAddress"], DeliveryReport(0, "bounced", "address")),
    **dict.fromkeys(["Blocked", "DMARCPolicy", "SpamNotification"], DeliveryReport(0, "bounced", "blocked")),
    "DnsError": DeliveryReport(0, "bounced", "unreachable"),
    "SoftBounce": DeliveryReport(0, "bounced", "other"),
    "Transient": DeliveryReport(0, "deferred", "other"),
}


def _label(key: str, attempt_id: int) -> str:
    """An id alone could belong to another shop on the same Postmark server."""
    return f"{attempt_id}-{key}"


class Postmark(Provider):
    default_url = "https://api.postmarkapp.com"
    send_path, check_path = "/email", "/bounces?count=1&offset=0"
    lookup_batch = 20
    reports_delivery = True

    def credentials(self) -> dict[str, str]:
        return {"X-Postmark-Server-Token": self.settings.api_key}

    def request(self, mail: Mail, attempt_id: int) -> tuple[str, dict[str, str]]:
        body: dict[str, object] = {
            "From": named_sender(mail),
            "To": mail.recipient,
            "Subject": mail.subject,
            "TextBody": mail.text,
            "HtmlBody": mail.html,
            "Headers": [{"Name": name, "Value": value} for name, value in mail.headers.items()],
            "Metadata": {"attempt": _label(mail.key, attempt_id)},
            "TrackLinks": "None",
            "TrackOpens": False,
        }
        if mail.reply_to:
            body["ReplyTo"] = mail.reply_to
        if mail.logo:
            content = base64.b64encode(mail.logo).decode()
            logo = {"Name": "logo.png", "Content": content, "ContentType": "image/png", "ContentID": "cid:logo"}
            body["Attachments"] = [logo]
        return json.dumps(body), {}

    def judge(self, response: Response) -> Result | None:
        error = response.body.get("ErrorCode", 0)  # a delayed acceptance leaves it out
        match response.status:
            case 200 if error == 0:
                return response.accepted("MessageID")
            case _ if error == 100 and "MessageID" not in response.body:  # a gateway's bare 503 proves nothing
                return response.refused(Reason.MAINTENANCE)
            case 401:
                return response.refused(Reason.LOGIN)
            case 429:
                return response.refused(Reason.RATE)
            case 422 if error == 300 and re.search(r"'To'", str(response.body.get("Message"))):
                return response.refused(Reason.RECIPIENT)
            case 413 | 422:
                return response.refused(_ERROR_CODES.get(error if isinstance(error, int) else 0, Reason.REJECTED))
        return None

    def look_up(self, questions: Sequence[Question]) -> Iterator[Answer]:
        for question in questions:
            label = _label(question.key, question.attempt_id)
            # It is not documented whether a plain search lists messages that are still queued.
            found = self._search(label, "") or self._search(label, "&status=queued")
            if found:
                yield Answer(question.attempt_id, "found", found.correlation)

    def _search(self, label: str, narrowed: str) -> Result | None:
        with self._fetched(f"/messages/outbound?count=10&offset=0&metadata_attempt={label}{narrowed}") as response:
            for message in response.body["Messages"]:
                if (message.get("Metadata") or {}).get("attempt") == label:
                    return response._replace(body=message).accepted("MessageID")
        return None

    def delivery_reports(self, questions: Sequence[Question]) -> Iterator[DeliveryReport]:
        """Postmark lists only failures, the newest first."""
        attempts = {question.correlation: question.attempt_id for question in questions if question.correlation}
        with self._fetched("/bounces?count=500&offset=0") as response:
            for bounce in response.body["Bounces"]:
                if bounce["Type"] in _BOUNCES and (attempt_id := attempts.pop(bounce.get("MessageID"), None)):
                    report = _BOUNCES[bounce["Type"]]._replace(attempt_id=attempt_id, code=str(int(bounce["TypeCode"])))
                    yield report._replace(category="mailbox_full") if "5.2.2" in str(bounce.get("Details")) else report

    @contextmanager
    def _fetched(self, path: str) -> Iterator[Response]:
        """An answer of another shape than the caller expects counts as none."""
        try:
            with closing(self.connect()) as session:
                response = session.exchange(path, _SECONDS_TO_SEARCH)
            if response.status != 200:
                raise Unavailable(Reason.LOGIN if response.status == 401 else Reason.ERROR)
            yield response
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise Unavailable(why_unanswered(error)) from None
