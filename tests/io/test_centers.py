import pytest

from fcmseg import InputError
from fcmseg.io.centers import parse_centers, read_centers

TWO = (10.5, 20), (200, -1e3)
COLOURS = "#ff8800", "#001122"


@pytest.mark.parametrize(
    ("text", "centers"),
    [
        ("10,80,200", ((10,), (80,), (200,))),
        ("10, 80", ((10,), (80,))),
        ("10 80", ((10,), (80,))),
        ("10.5,20;200,-1e3", TWO),
        ("10.5, 20  200, -1e3", TWO),
        ("#F80,#001122", COLOURS),
        ("ff8800 001122", COLOURS),
        ("centers.csv", None),
        ("1,,2", None),
        ("1,nan", None),
    ],
)
def test_lists(text, centers):
    assert parse_centers(text) == centers


@pytest.mark.parametrize(
    ("text", "centers"),
    [
        ("10.5,20\n200,-1e3", TWO),
        ("\ufeffred,nir\r\n10.5,20\r\n,\r\n200,-1000\r\n", TWO),
        ("# saved by NumPy, today\n1.05e+01 2.0e+01\n2.0e+02 -1.0e+03\n", TWO),
        ("Centers\n\nred;nir\n10,5;20\n200;-1000\n", TWO),
        ('Class\tName\tred\tnir\n1\t"water, deep"\t10.5\t20\n2\tsoil\t200\t-1000\n', TWO),
        (",red,nir\n0,10.5,20\n1,200,-1000\n", TWO),
        ("file,class,pixels,center_1,center_2\na,1,9,10.5,20\na,2,9,200,-1000\n", TWO),
        ("name,colour\nstain,#FF8800\nnuclei,#001122\n", COLOURS),
        ("B,G,R\n3,2,1\n6,5,4\n", ((1, 2, 3), (4, 5, 6))),
        ("10,80\n", ((10,), (80,))),
    ],
)
def test_tables(tmp_path, text, centers):
    (tmp_path / "a.csv").write_text(text)
    assert read_centers(tmp_path / "a.csv") == centers


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no numbers"),
        (b"1,2\n3\n", "line 2 has nothing"),
        (b"1,2\n\n3,4o\n", "line 3 has '4o'"),
        (b"1\t1,234\n2\t5\n", "line 1 has '1,234'"),
        (b"a,1,2\nb,3,4\nTotal,4,6\n", "line 3 is a Total"),
        (b"\x89PNG", "not UTF-8"),
    ],
)
def test_a_bad_table_is_refused_with_its_line(tmp_path, content, message):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_centers(tmp_path / "a.csv")
