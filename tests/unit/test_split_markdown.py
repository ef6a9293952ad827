"""Each piece of Markdown renders as that part of the whole did, by a parser other than our own."""

import os
import random
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from worker_pool._delivery.split import split_text

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
EXAMPLES = int(os.environ.get("MARKDOWN_EXAMPLES", "150"))


def rendered(text):
    """Return each character that a reader sees, with all that decides how it looks.

    A table's header counts as part of how its rows look, since each piece repeats it.
    """
    seen, around, numbers, header = [], [], [], []

    def walk(tokens):
        for token in tokens:
            if token.type == "table_open":
                header.clear()
            if token.type == "tr_open":
                column = count()
            if token.type.endswith("_list_open"):
                numbers.append(count(token.attrs.get("start", 1)) if token.tag == "ol" else None)
            elif token.type.endswith("_list_close"):
                numbers.pop()
            if token.nesting == 1:
                detail = {name: value for name, value in token.attrs.items() if name != "start"}
                if token.tag == "li" and numbers[-1]:
                    detail = next(numbers[-1])
                elif token.tag == "th":
                    header.append("")
                elif token.tag == "td":
                    detail = detail, header[next(column)]
                around.append((token.tag, detail))
            elif token.nesting == -1:
                around.pop()
            elif token.type == "inline":
                walk(token.children)
            elif any(tag == "th" for tag, _ in around):
                header[-1] += token.content
            else:
                is_code = token.type in ("fence", "code_block")
                shown = token.content.replace("\n", "") if is_code else token.content.split()
                spans = sorted(tag for tag, _ in around if tag in ("em", "strong"))
                blocks = [one for one in around if one[0] not in spans]
                style = [blocks, spans, token.type, is_code and token.info, token.attrs.get("src")]
                seen.extend((c, style) for c in "".join(shown) or "—" * (token.tag == "hr"))

    walk(PARSER.parse(text))
    return seen


def check(text, max_chars, length=len):
    pieces = split_text(text, max_chars, length=length, markdown=True)
    assert all(piece.strip() and length(piece) <= max_chars for piece in pieces)
    whole = rendered(text)
    for number, piece in enumerate(pieces):
        part = rendered(piece)
        is_same = part == whole[: len(part)]
        assert is_same, pieces[max(number - 1, 0) : number + 2]
        del whole[: len(part)]
    assert not whole
    return pieces


class Writer(random.Random):
    """Writes documents such as a model's answers, with every kind of block inside every other."""

    def size(self, most):
        return self.choice([1, 2, 3, self.randint(1, most)])

    def word(self):
        odd = [
            "猫です。",
            "😀",
            "né",
            "a_b",
            "&amp;",
            "\\*",
            "-",
            "1.",
            "#",
            ">",
            "+",
            "2)",
            "end.",
        ]
        return self.choice(odd) if self.random() < 0.15 else f"w{self.randrange(1000)}"

    def words(self, most):
        return " ".join(["a", *(self.word() for _ in range(self.size(most))), "z"])

    def span(self, most):
        inner, n = self.words(most), self.randrange(4)
        return self.choice(
            [
                *[inner] * 6,
                *[f"**{inner}**", f"_{inner}_", f"~~{inner}~~", f"**b *{inner}* b**"],
                *[f"`{inner}`", f"`` a`{inner} ``", f"![{inner}](i.png)", f"[{inner}][r{n}]"],
                *[f'[{inner}](http://x.example/{n} "t")', f"[r{n}]", "a <http://x.example/a?b>"],
                *["https://x.example/r?y=1&z=2", "a <b class='c d'>a</b>"],
            ]
        )

    def line(self, most=60):
        return " ".join(self.span(most) for _ in range(self.size(6)))

    def code(self):
        lines = ["", "    x = 1", "# c", "- d", "~~ `", "| e |", self.words(70)]
        return ["start", *(self.choice(lines) for _ in range(self.size(60)))]

    def block(self, depth):
        match self.randrange(11 if depth < 3 else 8):
            case 0:
                return ["#" * self.randint(1, 3) + " " + self.line()]
            case 1:
                return self.choice([["***"], [self.line(), "==="], [self.line(), "---"]])
            case 2:
                fence, indent = self.choice(["```", "~~~~"]), " " * self.choice([0, 0, 2])
                lines = [fence + self.choice(["", "py"]), *self.code(), fence]
                return ["Code:", *(indent + one for one in lines)] if indent else lines
            case 3:
                return ["Code:", "", *("    " + line for line in self.code())]
            case 4:
                rows = (f"| {self.words(3)} | {self.span(60)} |" for _ in range(self.size(25)))
                return ["| A | B |", "|:-|-:|", *rows]
            case 8:
                return ["> " + line for line in self.blocks(depth + 1, 3)]
            case 9 | 10:
                return self.items(depth)
        ends = ["", "", "  ", "\\"]
        return [self.line() + self.choice(ends) for _ in range(self.size(5) - 1)] + [self.line()]

    def items(self, depth):
        lines, first, gap = [], self.choice([1, 8]), [""] * self.randrange(2)
        form = self.choice(["- ", "* ", "{}. ", "{}) ", "1. "])
        for number in range(first, first + self.size(5)):
            marker = form.format(number)
            head, *rest = self.blocks(depth + 1, 2)
            lines += [marker + head, *(" " * len(marker) + line for line in rest), *gap]
        return [*lines, "", "After."]

    def blocks(self, depth, most):
        return [line for _ in range(self.size(most)) for line in ["", *self.block(depth)]][1:]

    def document(self):
        definitions = [f"[r{n}]: /{n}" for n in range(3)]
        return self.choice(["\n", "\n", "\r\n"]).join([*self.blocks(0, 5), "", *definitions])


@pytest.mark.parametrize("group", range(3))
def test_each_piece_of_any_document_renders_as_that_part_of_the_whole(group):
    for seed in range(group, EXAMPLES, 3):
        writer = Writer(seed)
        print("seed", seed)
        length = writer.choice([len, lambda text: len(text.encode("utf-16-le")) // 2])
        check(writer.document(), writer.choice([200, 300, 500, 2000]), length)


@pytest.mark.parametrize("markdown", [False, True])
@pytest.mark.parametrize("address", ["https://x.example/r?y=1&z=2", "https://x.example/猫?a.B"])
def test_an_address_that_fits_is_not_cut(address, markdown):
    for max_chars in range(len(address) + 1, 100):
        pieces = split_text(f"{address} " * 12, max_chars, markdown=markdown)
        assert [word for piece in pieces for word in piece.split()] == [address] * 12


def test_a_very_long_address_or_line_of_code_that_fits_is_not_cut():
    long = "https://x.example/?" + "a_b=1&" * 400
    for text in ("word " * 450 + long + " end", "```\n" + "x = 1\n" * 350 + long + "\n```"):
        assert long in check(text, 4000)[1]


def test_a_fence_that_opens_on_a_list_items_line_is_opened_there_again():
    assert check("1. ```py\n" + "   x = 1\n" * 4 + "   ```\n\nProse.", 45) == [
        "1. ```py\n" + "   x = 1\n" * 3 + "   ```",
        "1. ```py\n   x = 1\n   ```\n\nProse.",
    ]


def test_a_block_of_html_stays_html():
    pieces = split_text("<div>\n" + "*a*\n" * 40 + "</div>", 60, markdown=True)
    assert {token.type for piece in pieces for token in PARSER.parse(piece)} == {"html_block"}


def test_each_piece_of_a_table_has_its_header():
    head, rows = "| n | square |\n|---|---|\n", [f"| {n} | {n * n} |\n" for n in range(150)]
    pieces = check(head + "".join(rows), 700)
    assert len(pieces) == 4 and all(piece.startswith(head) for piece in pieces)


def test_a_padded_header_leaves_room_for_rows():
    check(f"| a{' ' * 120}| b |\n|{'-' * 122}|---|\n" + f"| c{' ' * 120}| d |\n" * 9, 280)


def test_prose_is_cut_between_paragraphs_and_a_heading_stays_with_its_text():
    pieces = ["One two.\n\nThree.\n\n", "# Four\n\nFive six seven. ", "Eight nine ten eleven."]
    assert check("".join(pieces), 30) == pieces


@pytest.mark.parametrize(
    "text",
    [
        "1. a\n" * 40,
        "1. a\n   - b\n" * 40,
        "1. 2. 3. ".join(["Count: ", *[""] * 30]),
        "- a\n\t- b\n\t\t```\n" + "\t\tx\ty\n" * 40 + "\t\t```\n",
        "- - - a\n" + "      b\n" * 40,
        "1. a\n" + "    - b\n" * 20 + "    - " + "c " * 50 + "\n\n   d",
        "-   a\n\n    ```\n" + "    b\n" * 40 + "    ```",
        "> a\n" + "lazy\n" * 40,
        "**" + "猫" * 500 + "**",
        "```\n" + "never closed\n" * 40,
        "a | b\n-|-\n" + "1 | 2\n" * 40,
        "[a] " * 40 + "\n\n```\n[a]: /not-a-definition\n```",
        "a" * 60 + "\n" * 500 + "b" + "\n" * 500,
    ],
)
def test_less_usual_markdown(text):
    assert len(check(text, 60)) > 1


@pytest.mark.parametrize("unit", [">", "- ", "[", "*a ", "`", "|", "<a ", "\\", "\ud800", " \n"])
def test_text_that_is_hardly_markdown_still_fits_and_is_all_there(unit):
    pieces = split_text(unit * 2000 + "end", 500, markdown=True)
    assert all(piece.strip() and len(piece) <= 500 for piece in pieces)
    assert "".join(pieces).count(unit.strip() or "end") >= (2000 if unit.strip() else 1)


MARKS = [
    *"x\n\n\r\t *_`>|[]<#\\猫",
    "```",
    "- ",
    "1. ",
    "    ",
    "|-|\n",
    "](u)",
    "]: u\n",
    "<p>",
    "===",
]


@given(st.lists(st.sampled_from(MARKS), min_size=20, max_size=150), st.integers(1, 40))
def test_any_jumble_of_marks_fits_and_loses_no_letter(marks, max_chars):
    pieces = split_text(text := "".join(marks), max_chars, markdown=True)
    assert all(piece.strip() and len(piece) <= max_chars for piece in pieces)
    assert "".join(pieces).count("x") >= text.count("x")


def test_a_panic_of_the_parser_costs_only_the_markdown(monkeypatch):
    def panic(*_, **__):
        raise type("PanicException", (BaseException,), {})

    monkeypatch.setattr("pyromark.events_with_range", panic)
    assert split_text("**one two**", 6, markdown=True) == ["**one ", "two**"]
