"""The admin's cards, read from the pages as an admin reads them."""

import re

from tests.support.shop import text_of


def words(markup):
    return text_of(f"<body {markup}").replace(" .", ".")


class Card(dict):
    """Its rows by their labels, such as card["Next"]."""

    def __init__(self, markup):
        rows = re.findall(r"<dt>(\w+)</dt>\s*<dd>(.*?)</dd>", markup, re.S)
        super().__init__((label, words(row)) for label, row in rows)
        self.title, self.tag = re.search(r'<h\d>(.*?)\s*<span class="tag">(.*?)<', markup, re.S).groups()
        self.tries = list(map(words, re.findall(r"<li>(.*?)</li>", markup, re.S)))
        self.message_id = next(iter(re.findall(r"Message-ID: (\S+)", self["Tries"])), None)
        self.buttons = re.findall(r'action="(.*?)"', markup)


class Page:
    def __init__(self, response):
        assert response.status_code == 200
        self.text = text_of(response)
        self.cards = list(map(Card, re.findall(r"<article.*?</article>", response.text, re.S)))
        self.summary, self.advice, self.notice = (
            words("".join(re.findall(f"{mark}>(.*?)</p>", response.text, re.S)))
            for mark in ('id="happened"', 'id="advice"', 'role="status"')
        )
