"""Finds text that a reader cannot read whole."""

PHONE = {"width": 390, "height": 800}
NARROW_LAPTOP = {"width": 1280, "height": 800}

_FLAWS = """(root) => {
    const flaws = new Set();
    const range = document.createRange();
    const texts = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) {
        const text = texts.currentNode;
        const holder = text.parentElement;
        if (!text.data.trim() || !holder.checkVisibility() || holder.closest(".unseen, style, title")) continue;
        for (const word of text.data.matchAll(/[\\p{L}\\p{N}]+/gu)) {
            range.setStart(text, word.index);
            range.setEnd(text, word.index + word[0].length);
            const tops = [...range.getClientRects()].map((box) => box.top);
            if (Math.max(...tops) - Math.min(...tops) > 4) flaws.add(`broken: ${word[0]} in ${text.data}`);
        }
        range.selectNodeContents(text);
        const box = range.getBoundingClientRect();
        for (let frame = holder; frame; frame = frame.parentElement) {
            const { overflowX, overflowY } = getComputedStyle(frame);
            // What scrolls sideways, or is panned, can be brought into view.
            if (overflowX === "auto" && frame.scrollWidth > frame.clientWidth || frame.id === "viewport") break;
            if (overflowX === "visible" && frame !== document.documentElement) continue;
            const edge = frame.getBoundingClientRect();
            const isLow = overflowY === "hidden" && box.bottom > edge.bottom + 2;
            if (box.left < edge.left - 1 || box.right > edge.right + 1 || isLow) flaws.add(`cut: ${text.data}`);
        }
    }
    return [...flaws];
}"""
_REDRAWN = "() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(() => setTimeout(done))))"


def flaws(page, selector="main"):
    """Words that are broken across lines, and text that is cut off, on a narrow laptop and on a phone."""
    found = []
    for size in (NARROW_LAPTOP, PHONE):
        page.set_viewport_size(size)
        page.evaluate(_REDRAWN)
        found += [f"{size['width']} px, {flaw}" for flaw in page.locator(selector).evaluate(_FLAWS)]
        if page.evaluate("document.documentElement.scrollWidth > innerWidth"):
            found.append(f"{size['width']} px, the page scrolls sideways")
    return found
