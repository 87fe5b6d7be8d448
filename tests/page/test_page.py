"""Opens the page of `hlofarm report` in headless Chromium."""

import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
HOSTILE = "</script><img src=x onerror=console.error(1)>.py"
MODEL = f"""HloModule m
ENTRY e {{
  x = f32[64,64] parameter(0)
  d = f32[64,64] dot(x, x), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
  y = f32[64,64] tanh(d), metadata={{source_file="{HOSTILE}" source_line=3}}
  z = f32[64,64] dot(y, x), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
}}
"""


def hlofarm(folder, *arguments):
    subprocess.run([ROOT / "build/bin/hlofarm", *arguments], cwd=folder, check=True)


def rendered(folder, *arguments):
    """Returns what the page's script drew, and checks that it logged no error."""
    hlofarm(folder, "report", *arguments, "-o", "page.html")
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags = ["--headless", "--no-sandbox", "--enable-logging=stderr", f"--user-data-dir={folder / 'profile'}"]
    command = ["chromium", *flags, *offline, "--dump-dom", (folder / "page.html").as_uri()]
    done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
    assert "CONSOLE" not in done.stderr
    return done.stdout.split("<main>")[1].split("</main>")[0]


def test_every_section_is_drawn_and_names_stay_text(tmp_path):
    (tmp_path / "m.hlo").write_text(MODEL)
    hlofarm(tmp_path, "compile", "m.hlo", "--store", "store", "--trace", "trace.json")
    page = rendered(tmp_path, "m.hfx", "--trace", "trace.json")
    for title in ("Compile time", "Timeline", "Run time", "Memory over the schedule", "Candidates and refusals"):
        assert f"<h2>{title}</h2>" in page
    assert '<rect class="measure"' in page
    assert "&lt;/script&gt;&lt;img" in page
    assert "<img" not in page
    assert "NaN" not in page

    hlofarm(tmp_path, "compile", "m.hlo", "--store", "store", "--trace", "trace.json")
    assert "No job ran" in rendered(tmp_path, "m.hfx", "--trace", "trace.json", "--no-run")


@pytest.mark.parametrize("name", ["artifact-1.hfx", "artifact-2.hfx"])
def test_an_older_artifact_has_a_page(tmp_path, name):
    page = rendered(tmp_path, ROOT / "tests/fixtures" / name)
    assert "does not record this" in page
    assert "<details" in page
