"""Reads the dashboard's charts in a browser, as a user does: by pointing at them, and by colour."""

import re

from playwright.sync_api import expect

_COUNT_PIXELS = """(area, number) => {
  const canvas = area.closest("figure").querySelector("canvas");
  const hex = getComputedStyle(area).getPropertyValue(`--c${number}`).trim();
  const wanted = hex.match(/\\w\\w/g).map((part) => parseInt(part, 16));
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const columns = new Set();
  for (let i = 0; i < data.length; i += 4)
    if (data[i + 3] > 80 && wanted.every((part, j) => Math.abs(data[i + j] - part) < 6))
      columns.add((i / 4) % canvas.width);
  return columns.size / area.clientWidth;
}"""


def visit(page, choices):
    """Loads the dashboard anew, at the address with these choices."""
    address = page.url.partition("#")[0]
    page.goto("about:blank")
    page.goto(f"{address}#{choices}")


def figure(page, title):
    return page.locator("figure").filter(has=page.get_by_text(title, exact=True))


def chart(page, title):
    """Its plotting area, once it is drawn."""
    found = figure(page, title)
    found.scroll_into_view_if_needed()
    expect(found.locator("canvas")).to_be_visible()
    return found.locator(".u-over")


def tile(page, label):
    return page.locator(".tile").filter(has=page.get_by_text(label, exact=True))


def values_at(page, area, share):
    """The tooltip, with the pointer at that share of the chart's width."""
    area.hover(position={"x": area.bounding_box()["width"] * share, "y": 20})
    return page.locator(".tip:visible")


def step_shown(tip):
    return int(re.search(r"at ([\d,]+)", tip.inner_text())[1].replace(",", ""))


def zoom(area, start, end):
    """Drags across a chart between two shares of its width."""
    width = area.bounding_box()["width"]
    source, target = ({"x": width * share, "y": 20} for share in (start, end))
    area.drag_to(area, source_position=source, target_position=target, steps=3)


def share_drawn(area, colour):
    """The share of a chart's width in which something has the colour of that number."""
    return area.evaluate(_COUNT_PIXELS, colour)


def read_with_keys(page, title):
    """The tooltip's text at each point of a chart, as the arrow keys go through them."""
    chart(page, title)
    figure(page, title).locator(".plot").focus()
    texts = []
    for key in ["Home", *["ArrowRight"] * 300]:
        page.keyboard.press(key)
        if (text := " ".join(page.locator(".tip").inner_text().split())) in texts[-1:]:
            break
        texts.append(text)
    return texts
