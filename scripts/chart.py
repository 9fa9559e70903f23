"""Draws the size of a session's full history, and of what Onward sends, at each call.

Usage: onward replay FILE --json | python scripts/chart.py > chart.svg
"""

import json
import sys

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 760, 330, 56, 120, 32, 44


def main() -> None:
    replay = json.load(sys.stdin)
    calls = replay["calls"]
    highest = max(replay["window"], *(call["history_tokens"] for call in calls)) * 1.04

    def x(number: float) -> float:
        return round(LEFT + (WIDTH - LEFT - RIGHT) * number / len(calls), 1)

    def y(tokens: float) -> float:
        return round(HEIGHT - BOTTOM - (HEIGHT - TOP - BOTTOM) * tokens / highest, 1)

    def text(at_x: float, at_y: float, words: str, anchor: str, colour: str = "#57606a") -> str:
        return f'<text x="{at_x}" y="{at_y + 4:.1f}" text-anchor="{anchor}" fill="{colour}">{words}</text>'

    def line(name: str, values: list[int], colour: str, dashes: str = "none") -> str:
        points = " ".join(f"{x(number)},{y(value)}" for number, value in enumerate(values, 1))
        style = f'fill="none" stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}"'
        return f'<polyline points="{points}" {style}/>' + text(WIDTH - RIGHT + 8, y(values[-1]), name, "start", colour)

    shapes = [f'<rect width="{WIDTH}" height="{HEIGHT}" fill="#fff"/>']
    for tokens in range(0, int(highest), _tick(highest)):
        shapes.append(f'<path d="M{LEFT} {y(tokens)}H{WIDTH - RIGHT}" stroke="#e5e7eb"/>')
        shapes.append(text(LEFT - 8, y(tokens), f"{tokens / 1000:g}k" if tokens else "0", "end"))
    shapes += [text(x(n), HEIGHT - BOTTOM + 14, str(n), "middle") for n in range(0, len(calls), _tick(len(calls)))]
    shapes.append(text(x(len(calls) / 2), HEIGHT - 12, "Calls to the model", "middle"))
    shapes.append(text(LEFT - 8, TOP - 16, "Tokens", "end"))
    shapes.append(line("Context window", [replay["window"]] * len(calls), "#b42318", "5 4"))
    shapes.append(line("Full history", [call["history_tokens"] for call in calls], "#57606a"))
    shapes.append(line("Sent by Onward", [call["view_tokens"] for call in calls], "#0969da"))
    frame = f'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif" font-size="13"'
    print(f"<svg {frame}>", *shapes, "</svg>", sep="\n")


def _tick(span: float) -> int:
    """A round step that gives at most six ticks."""
    return next(lead * 10**power for power in range(12) for lead in (1, 2, 5) if span / (lead * 10**power) <= 6)


if __name__ == "__main__":
    main()
