import json
import shutil
from pathlib import Path

from tests.support.commands import filebell

EXAMPLE = Path(__file__).parents[2] / "examples" / "convert_documents"


def test_documents_become_pages_and_a_mended_one_follows(tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "office")
    shutil.copytree(folder / "samples", folder / "in")
    filebell("run", "--once", cwd=folder, status=1)
    assert "<h1>Returns &amp; refunds</h1>" in (folder / "pages/returns.html").read_text()
    (result,) = folder.glob("done/*/*/hours.txt.result.json")
    assert json.loads(result.read_text())["steps"][0]["result"] == {"paragraphs": 2}
    (failed,) = (folder / "failed").iterdir()
    assert "the document is empty" in (failed / "failure.log").read_text()

    (failed / "empty.txt").write_text("No longer empty")
    filebell("retry", failed.name, cwd=folder)
    filebell("run", "--once", cwd=folder)
    assert (folder / "pages/empty.html").exists()
    assert len(list(folder.glob("done/*/*/*.txt"))) == 3
    assert [*folder.glob("in/**/*.txt"), *folder.glob("failed/*")] == []
