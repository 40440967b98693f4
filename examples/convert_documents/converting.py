"""Turns a text document into a web page. Its first paragraph is the title."""

from html import escape

import filebell


async def to_page(job: filebell.Job) -> dict[str, int]:
    text = (await job.file.read_text()).replace("\r\n", "\n")
    paragraphs = [escape(part.strip()) for part in text.split("\n\n") if part.strip()]
    if not paragraphs:
        raise ValueError("the document is empty; give it at least a title")
    title, *body = paragraphs
    head = ["<!doctype html>", '<meta charset="utf-8">', f"<title>{title}</title>"]
    lines = [*head, f"<h1>{title}</h1>", *(f"<p>{paragraph}</p>" for paragraph in body)]
    (job.output / f"{job.file.stem}.html").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return {"paragraphs": len(body)}
