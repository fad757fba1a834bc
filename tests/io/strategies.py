"""Delimited text as people and programs write it, made without the package's help."""

from typing import NamedTuple

from hypothesis import strategies as st

MISSING_MARKS = ["", "n/a", "N/A", "NA", "NaN", "nan", "#N/A", "null", "NULL", "."]

# Never a number or a missing mark, and with no space that a reader would strip.
words = st.builds(
    lambda first, rest: " ".join((first + rest).split()),
    st.sampled_from("bXé字"),
    st.text("aB1 ,;\"'.-_#ß", max_size=5),
)

# Three decimals are common, since those are what could be thousands.
numbers = st.one_of(
    st.integers(-9999, 9999).map(str),
    st.integers(-(10**6), 10**6).map(lambda thousandths: f"{thousandths / 1000:.3f}"),
    st.floats(-1e300, 1e300).map(repr),
    st.sampled_from(["1.250", "-12.500", "0.125", "1234.567", "+2", ".5", "5.", "1E+03"]),
)

_FRAGMENTS = [
    *'\t,; \n\r"#-.0123a\0\ufeff\N{MINUS SIGN}\N{SUPERSCRIPT TWO}\N{ARABIC-INDIC DIGIT ONE}',
    *["", "n/a", "inf", "1e999", "1,250", "1.250", "85%", "0.5", "participant_id", "id"],
]
_fragments = st.sampled_from(_FRAGMENTS)


@st.composite
def _grids(draw):
    width, delimiter = draw(st.integers(1, 4)), draw(st.sampled_from("\t,; "))
    cells = st.sampled_from(["", "0", "1", "2", "a", "b"]) | _fragments
    rows = st.lists(cells, min_size=width - draw(st.integers(0, 1)), max_size=width)
    return "\n".join(map(delimiter.join, draw(st.lists(rows, max_size=5))))


# Text of any kind seldom gets past a parser's first check, so most of this is nearly a table.
junk = st.one_of(st.text(), st.lists(_fragments, max_size=30).map("".join), _grids(), _grids())


class Dialect(NamedTuple):
    delimiter: str
    decimal: str
    newline: str
    quote_all: bool
    padding: str
    trailing_delimiter: bool
    final_newline: bool

    def number(self, text):
        return text.replace(".", self.decimal)

    def is_ambiguous(self, texts):
        """Whether these numbers, once written, read as well with a mark for thousands."""
        if self.decimal != ("." if self.delimiter == ";" else ","):
            return False
        parts = [text.lstrip("+-").split(".") for text in texts if "." in text]
        return bool(parts) and all(
            1 <= len(whole) <= 3 and whole[0] != "0" and len(rest) == 3 and rest.isdigit()
            for whole, rest in parts
        )

    def write(self, rows):
        end = self.delimiter if self.trailing_delimiter else ""
        lines = [self.delimiter.join(map(self._cell, row)) + end for row in rows]
        return self.newline.join([*lines, ""] if self.final_newline else lines)

    def _cell(self, text):
        if not (self.quote_all or self.delimiter in text or '"' in text):
            return self.padding + text + self.padding
        quoted = '"' + text.replace('"', '""') + '"' + self.padding
        # After a tab, a quote opens a cell only as its first character.
        return quoted if self.delimiter == "\t" else self.padding + quoted


def dialects(delimiters):
    return st.builds(
        Dialect,
        delimiter=st.sampled_from(delimiters),
        decimal=st.sampled_from(".,"),
        newline=st.sampled_from(["\n", "\r\n", "\r"]),
        quote_all=st.booleans(),
        padding=st.sampled_from(["", " ", "  "]),
        trailing_delimiter=st.booleans(),
        final_newline=st.booleans(),
    )
