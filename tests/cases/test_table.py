import pandas as pd
import pytest

from perflab.cases import sweep, workload

PRODUCTS = [(196, 64, 480), (1, 1024, 2048)]


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", **options):
        (tmp_path / "shapes.csv").write_bytes(text.encode(encoding))
        return workload(tmp_path / "shapes.csv", **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "m,n,k\n196,64,480\n1,1024,2048",
        "\ufeffm,n,k\r\n196,64,480\r\n1,1024,2048\r\n",
        "m,n,k\r196,64,480\r1,1024,2048\r",
        "sep=;\nK;M;N\n480;196;64\n2048;1;1024\n",
        " m \t n\tk \n 196\t64 \t480\n1\t1024\t2048\n",
        'Our "shapes, 2026,,\n,,\nm,n,k\n\n196,64,480\n,,\n1,1024,2048\n,,\n',
        ',m,n,k,Note,stride\n0,196.0,"64",4.8e2,"a, b\nc",2\n1,1,1024,2048,,\n',
        "m,n,k\n196,64,480,\n1,1024,2048,\n",
        'Operator,Shape\nGEMM,196x64x480\ngemm, "1, 1024, 2048"\n',
    ],
)
def test_spreadsheets_give_the_same_cases_as_a_clean_file(read, text):
    assert read(text).cases == sweep("gemm", shape=PRODUCTS)


def test_operators_mix_and_a_layer_column_makes_a_network(read):
    found = read("Layer,operator,N,H,W,C,window,dtype,strid\nstem,max_pool,1,8,9,3,2x3,,2\nact,relu,50,,,,,F16,\n")
    assert found.network
    assert found.cases == [
        *sweep("max_pool", shape=(1, 8, 9, 3), window=(2, 3), name="stem"),
        *sweep("relu", "f16", shape=50, name="act"),
    ]
    assert "`strid`" in found.left_out[0]


def test_a_dataframe_reads_like_a_file():
    frame = pd.DataFrame([*PRODUCTS, (None, None, None)], columns=["M", "n ", "k"])
    assert workload(frame, dtype="f16").cases == sweep("gemm", "f16", shape=PRODUCTS)
    frame.loc[1, "k"] = None
    with pytest.raises(ValueError, match=r"row 1: .*m, n, k"):
        workload(frame)


BAD_TABLES = {
    "no header": "196,64,480",
    "no cases": "m,n,k\n",
    "row 3: 4 values for 3 columns": "m,n,k\n1,2,3\n12,544,64,147",
    "row 3: 5 values for 4 columns": "m,n,k,note\n1,2,3,\n12,544,64,147,",
    "row 2: 3 values for 4 columns": "id,m,n,k\n1,2,3",
    "row 2: m .*'12,544'": 'm,n,k\n"12,544",64,147',
    "row 2: n '1.000' is ambiguous": "m;n;k\n1;1.000;3",
    "row 4: gemm needs": "title\nm,n,k\n\n1,,3",
    "row 3: .*totals": "name,m,n,k\nfc,1,2,3\nTotal,1,2,3",
    "two columns are headed `n`": "m,n,k,N\n1,2,3,4",
    "row 2: gemm needs either": "m,n,k,shape\n1,2,3,4x5x6",
    "row 3: `operator` is empty": "operator,shape\nrelu,5\n,6",
    "row 2: an unclosed quote": 'm,n,k,note\n1,2,3,"open\n4,5,6,\n',
    "150,001 lines is over the limit of 100,050": "m,n,k\n" + "1,1,1\n" * 150_000,
}


@pytest.mark.parametrize("message", BAD_TABLES)
def test_ambiguous_tables_name_the_row_and_the_cause(read, message):
    with pytest.raises(ValueError, match=f"shapes.csv: .*{message}"):
        read(BAD_TABLES[message])


def test_other_encodings_are_refused(read):
    with pytest.raises(ValueError, match="line 2 is not UTF-8"):
        read("m,n,k,name\n1,2,3,entr\xe9e", "cp1252")
