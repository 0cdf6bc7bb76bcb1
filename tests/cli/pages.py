"""Extracts the text of an HTML page and of its plots."""

from base64 import b64decode
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.images, self._parts = set(), [], []
        self.feed(Path(path).read_text(encoding="utf-8").partition("<body>")[2])
        self.text = " ".join("".join(self._parts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self._parts.append(" " * (tag in ("td", "dd")))
        if tag == "img":
            self.images.append(dict(attributes))

    def handle_data(self, data):
        self._parts.append(data)

    def get_plot_labels(self, alt):
        """Return the labels of the single plot whose alt text contains `alt`."""
        [source] = [image["src"] for image in self.images if alt in image["alt"]]
        svg = ElementTree.fromstring(b64decode(source.partition(",")[2]))
        return [text.text for text in svg.iterfind(".//{*}text")]
