def cell(value):
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"
    return "–" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


def print_table(title, header, rows):
    """As Markdown."""
    lines = [header, ["---"] * len(header), *rows]
    print(f"\n### {title}\n", *("| " + " | ".join(map(cell, line)) + " |" for line in lines), sep="\n", flush=True)


def print_columns(title, columns):
    """`columns` maps each column's name to its {row: value}."""
    labels = dict.fromkeys(label for column in columns.values() for label in column)
    print_table(title, ["", *columns], [[label, *(each.get(label) for each in columns.values())] for label in labels])
