"""Text that is not Unicode reads as a clean file does, or the message shows the readings."""

import pytest

from poultrydata import InputError
from poultrydata.formats import load
from poultrydata.formats.classlists import read_class_list
from poultrydata.formats.field_words import FIELD_WORDS
from poultrydata.media.text import CODE_PAGES
from tests.formats.files import BOX, JPEG, ROW, boxes, codes, voc, write


def labelled(name, encoding, kind):
    if kind == "voc":
        return {"a.jpg": JPEG, "a.xml": voc(BOX, name=name).encode(encoding)}
    text = f"names: [{name}]" if kind == "data.yaml" else name
    return {"a.jpg": JPEG, "a.txt": ROW, kind: f"{text}\r\n".encode(encoding)}


@pytest.mark.parametrize("kind", ["voc", "classes.txt", "data.yaml"])
@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("鸡", "gbk"),
        ("鸭", "gbk"),
        ("母雞", "big5"),
        ("닭", "cp949"),
        ("Küken", "cp1252"),
        ("kurczę", "cp1250"),
        ("Курица", "cp1251"),
        ("مرغ", "utf-16"),
    ],
)
def test_a_word_of_the_field_settles_it(tmp_path, name, encoding, kind):
    dataset = load(write(tmp_path, labelled(name, encoding, kind)))
    assert (boxes(dataset), codes(dataset)) == ({"a.jpg": [(name, *BOX)]}, [])


@pytest.mark.parametrize("kind", ["voc", "classes.txt"])
@pytest.mark.parametrize(("name", "encoding"), [("狐狸", "gb18030"), ("여우", "cp949")])
def test_no_class_is_named_by_a_guess(tmp_path, name, encoding, kind):
    write(tmp_path, labelled(name, encoding, kind))
    with pytest.raises(InputError, match=f"--encoding {encoding} +{name}"):
        load(tmp_path, skip_bad=True)
    assert load(tmp_path, encoding=encoding).classes == (name,)


def test_nor_in_a_list_that_is_read_alone(tmp_path):
    with pytest.raises(InputError, match="several ways"):
        read_class_list(write(tmp_path, {"labels.txt": "狐狸".encode("gbk")}) / "labels.txt")


def test_a_declaration_or_another_file_settles_it(tmp_path):
    fox = voc(BOX, name="狐狸")
    declared = {"a.xml": f'<?xml version="1.0" encoding="GB2312"?>{fox}'.encode("gbk")}
    together = {"a.xml": fox.encode("gbk"), "b.xml": voc(BOX, name="鸡").encode("gbk")}
    assert load(write(tmp_path / "declared", declared)).classes == ("狐狸",)
    assert load(write(tmp_path / "together", together)).classes == ("狐狸", "鸡")


def test_other_text_is_guessed_alike_in_every_file_and_reported(tmp_path):
    text = voc(BOX).replace("barn", "南边").encode("gbk")
    dataset = load(write(tmp_path, {"a.xml": text, "b.xml": text.replace(b"a.jpg", b"\xb1\xb1")}))
    assert (dataset.classes, codes(dataset)) == (("hen",), ["guessed-encoding"])
    assert dataset.images["folder"].nunique() == 1
    assert set(load(tmp_path, encoding="gbk").images["folder"]) == {"南边"}


def test_an_unknown_encoding_is_refused(tmp_path):
    with pytest.raises(InputError, match="no encoding called 'hex'"):
        load(write(tmp_path, {"a.xml": voc(BOX)}), encoding="hex")


@pytest.mark.parametrize("page", CODE_PAGES)
def test_the_words_of_the_field_are_too_long_to_occur_by_chance(page):
    short = {word for word in FIELD_WORDS[page].split() if len(word.encode(page)) < 3}
    assert short <= set("鸡鸭닭鶏")
