"""Resend remembers an idempotency key for 24 hours, so an unknown can be replayed without a second copy."""

import base64
import json
import re

from shopdoor.clock import HOUR
from shopdoor.transports.contract import Mail, Reason, Result
from shopdoor.transports.http import Provider, Response, named_sender


class Resend(Provider):
    default_url = "https://api.resend.com"
    send_path, check_path = "/emails", "/domains"
    replay_window = 23 * HOUR  # an hour in hand for slow requests and clocks that differ

    def credentials(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.settings.api_key}"}

    def request(self, mail: Mail, attempt_id: int) -> tuple[str, dict[str, str]]:
        body: dict[str, object] = {
            "from": named_sender(mail),
            "to": [mail.recipient],
            "subject": mail.subject,
            "text": mail.text,
            "html": mail.html,
            "headers": mail.headers,
        }
        if mail.reply_to:
            body["reply_to"] = mail.reply_to
        if mail.logo:
            content = base64.b64encode(mail.logo).decode()
            body["attachments"] = [{"filename": "logo.png", "content": content, "content_id": "logo"}]
        return json.dumps(body), {"Idempotency-Key": mail.key}

    def replay_identity(self, mail: Mail) -> str:
        # Another API key may belong to another account, which has never seen the idempotency key.
        return f"{self.url.geturl()} {self.settings.api_key} {self.request(mail, 0)[0]}"

    def judge(self, response: Response) -> Result | None:
        name, message = str(response.body.get("name")), str(response.body.get("message"))
        match response.status:
            case 200:
                return response.accepted("id")
            case 409 if name == "concurrent_idempotent_requests":
                return response.refused(Reason.BUSY)
            case 409 if name == "invalid_idempotent_request":
                return response.refused(Reason.CONFLICT)
            case 429:
                return response.refused(Reason.QUOTA if "quota" in name else Reason.RATE)
            case 400 | 401 | 403 if response.status == 401 or re.search(r"api.key", name + message, re.I):
                return response.refused(Reason.LOGIN)
            case 451 if name == "security_error":
                return response.refused(Reason.REJECTED)
            case 403 | 422 if response.status == 403 or name == "invalid_from_address":
                return response.refused(Reason.SENDER)
            case 400 | 422:
                about_recipient = re.search(r"invalid ([`'\"]?to\b|recipient)", message, re.I)
                return response.refused(Reason.RECIPIENT if about_recipient else Reason.REJECTED)
        return None
