import json
import sys
from pathlib import Path

import nbformat
import pytest
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
AGREES = "The prediction agrees with the real environment."
# Text that the output of each notebook must contain.
OUTCOMES = {
    "1-environments": ["with the reward -1000", "of 4096 balls came to rest"],
    "2-model-checking": [AGREES, '[F<=6 "goal"]: 0.6', "walk.umb"],
    "3-simulation": [AGREES, "goal, end"],
    "4-train-and-deploy": [AGREES, "The episode ends in"],
    "5-your-own-environment": [AGREES, "100% of the start distribution"],
    "6-properties": [AGREES, ': F "B"', ": true", "optimistic for the property"],
}

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def execute(notebook, kernels, directory):
    """With this interpreter, whichever one the installed "python3" kernel has."""
    (kernels / "here").mkdir()
    argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec = {"argv": argv, "display_name": "here", "language": "python"}
    (kernels / "here" / "kernel.json").write_text(json.dumps(spec))
    specs = KernelSpecManager(kernel_dirs=[str(kernels)])
    client = NotebookClient(notebook, timeout=300, resources={"metadata": {"path": str(directory)}})
    # Assigned, not passed, so that the client still shuts the kernel down.
    client.km = AsyncKernelManager(kernel_name="here", kernel_spec_manager=specs)
    client.execute()


def is_image(output):
    data = output.get("data", {})
    return "image/png" in data or "<img" in data.get("text/html", "")


def test_each_notebook_has_an_outcome():
    assert [path.stem for path in NOTEBOOKS] == list(OUTCOMES)


@each_notebook
def test_notebook_is_stored_without_output(path):
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    assert notebook.metadata.keys() == {"kernelspec", "language_info"}
    assert notebook.metadata.kernelspec.name == "python3"
    assert notebook.metadata.language_info == {"name": "python"}
    for cell in notebook.cells:
        assert not any(map(cell.get, ("metadata", "outputs", "execution_count")))


@each_notebook
def test_notebook_runs_with_expected_output(path, tmp_path, tmp_path_factory, monkeypatch):
    notebook = nbformat.read(path, 4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    if any(".check(" in cell.source for cell in cells):
        pytest.importorskip("stormpy")
    monkeypatch.delenv("MPLBACKEND", raising=False)  # so that Jupyter picks its own
    execute(notebook, tmp_path_factory.mktemp("kernels"), tmp_path)

    outputs = [output for cell in cells for output in cell.outputs]
    text = "".join(out.get("text") or out.get("data", {}).get("text/plain", "") for out in outputs)
    assert "warning" not in text.lower()  # stderr as such may have progress bars
    for outcome in OUTCOMES[path.stem]:
        assert outcome in text
    drawing = [cell for cell in cells if cell.source.splitlines()[-1].startswith("plot")]
    assert drawing
    for cell in drawing:
        assert sum(map(is_image, cell.outputs)) == 1, cell.source
    assert not list(tmp_path.iterdir())
