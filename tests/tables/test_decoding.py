import pytest
from hypothesis import given
from hypothesis import strategies as st

from boxlab.files import CODE_PAGES, decode

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le"]


@pytest.mark.parametrize("encoding", UNICODE)
@pytest.mark.parametrize("text", ["x,y\n1,2\n", "доза;y\n1;2.5\n3;4.5\n", '{"f": "a×b²"}\n'])
def test_unicode_with_and_without_a_mark(text, encoding):
    assert decode(text.replace("\n", "\r\n").encode(encoding)) == text


@pytest.mark.parametrize("word", ["µg", "°C", "é", "ü", "Größe", "año", "m²", "£", "a×b", "±1"])
def test_a_few_western_letters_are_cp1252(word):
    text = f"x,{word}\n1,2\n"
    assert decode(text.encode("cp1252")) == text


@pytest.mark.parametrize(
    ("page", "header"),
    [
        ("cp1251", "Время;Температура"),
        ("cp1253", "χρόνος;θερμοκρασία"),
        ("cp932", "時間;測定した温度"),
        ("cp936", "样品编号;反应速率"),
        ("cp949", "시간;반응 속도"),
    ],
)
def test_other_scripts(page, header):
    text = f"{header}\n1;2,5\n2;3,5\n"
    assert decode(text.encode(page)) == text


@given(
    st.sampled_from(["", "BM", "ID3,", "# coding: cp1251\n", "<meta charset=cp1252>", "+AGE-"]),
    st.text(st.characters(exclude_categories=["Cs", "Cc", "Cf"])),
)
def test_valid_utf8_is_never_guessed_at(start, text):
    assert decode((start + text).encode()) == start + text


def test_a_late_letter_counts():
    text = "1,2\n" * 100_000 + "é\n"
    assert decode(text.encode()) == decode(text.encode("cp1252")) == text


@pytest.mark.parametrize("page", CODE_PAGES)
def test_no_code_page_changes_a_number(page):
    for byte in range(128, 256):
        for number in ("-1.5", "10,25", "+3e7", ".5"):
            assert (bytes([byte]) + number.encode()).decode(page, "replace").endswith(number)
