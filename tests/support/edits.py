"""Applies the exact edits of findings to a model repository."""


def apply_edits(repository, findings):
    """As printed. Line numbers are those of the files before any edit, so an emptied line goes only at the end."""
    edits = [(e["file"], e["line"], e["before"], e["after"]) for finding in findings for e in finding["edits"]]
    for file in {edit[0] for edit in edits}:
        lines = (repository / file).read_text().splitlines()
        changed = set()
        for _, line, before, after in dict.fromkeys(edit for edit in edits if edit[0] == file):
            if before is None:
                lines.append(after)
                continue
            places = [i for i, text in enumerate(lines) if before in text and line in (None, i + 1)]
            assert places or line is None, f"{file}:{line} does not hold {before!r}"
            for index in places:
                lines[index] = lines[index].replace(before, after)
            changed.update(places)
        kept = [text for index, text in enumerate(lines) if text.strip() or index not in changed]
        (repository / file).write_text("\n".join(kept) + "\n")
