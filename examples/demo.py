"""Shows filebell at work on a temporary folder: a sender drops files, and events appear."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path


def narrate(text):
    print(f"\n# {text}", flush=True)


def send(folder, watch):
    def show_next_event():
        print(watch.stdout.readline(), end="", flush=True)

    narrate("a file lands")
    (folder / "customers.csv").write_text("id,name\n1,Acme\n")
    show_next_event()

    narrate("another is uploaded slowly: one event, once it is whole")
    with (folder / "orders.csv").open("w", buffering=1) as upload:
        for number in range(10):
            upload.write(f"{number},widget\n")
            time.sleep(0.15)
    show_next_event()

    narrate("the first one changes")
    (folder / "customers.csv").write_text("id,name\n1,Acme\n2,Globex\n")
    show_next_event()

    narrate("and is deleted")
    (folder / "customers.csv").unlink()
    show_next_event()


def main():
    arguments = ["watch", "in/*.csv", "--stable-for", "1s"]
    print("$ filebell watch 'in/*.csv' --stable-for 1s", flush=True)
    with tempfile.TemporaryDirectory() as work:
        Path(work, "in").mkdir()
        command = [sys.executable, "-m", "filebell", *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=work, **pipes) as watch:
            try:
                if not any(line.startswith("watching") for line in watch.stderr):
                    sys.exit("filebell did not start")
                send(Path(work, "in"), watch)
            finally:
                watch.terminate()
    narrate(
        f"now try a folder of your own: {Path(sys.executable).with_name('filebell')} watch FOLDER"
    )


if __name__ == "__main__":
    main()
