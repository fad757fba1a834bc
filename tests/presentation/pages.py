"""Reading a report's text and tags."""

from html.parser import HTMLParser

ODD_NAMES = ["<script>alert(1)</script>", r"$\nope$", "=1+1", "../x"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = [], [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data

    @property
    def self_contained(self):
        inline = all(address.startswith(("data:", "#")) for address in self.addresses)
        return inline and "script" not in self.tags
