import pytest

from boxlab.text import code_blocks, fenced


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("So:\r\n```Python\r\nx = 1\r\n```\r\nDone.", [("python", "x = 1", True)]),
        ("Here: ```py\nx = 1```\nand\n~~~\ny = 2", [("py", "x = 1", True), ("", "y = 2", False)]),
        ('1. Do:\n   ```python title="a"\n   x = 1\n   ``` Done.', [("python", "x = 1", True)]),
        ('It is ```json {"answer": 4}``` I think.', [("json", '{"answer": 4}', True)]),
        ("Set ```x = 1```\nthen\n```\ny = 2\n```", [("", "y = 2", True)]),
        ('```\nprint("```", "~~~")\n~~~\n```', [("", 'print("```", "~~~")\n~~~', True)]),
        ("About ~~~ 3\nor `4`, in ``` marks.\n", []),
    ],
)
def test_fences_are_read_as_models_write_them(text, found):
    assert [(block.language, block.code, block.is_closed) for block in code_blocks(text)] == found


def test_fenced_code_comes_back_whole():
    code = '"""\n```python\nx = 1\n```\n"""'
    (block,) = code_blocks(text := fenced(code))
    assert (block.code, block.span) == (code, range(len(text)))
